// Caring for writes that it cannot see must not keep timebound from stopping anything else.

import { until } from '../../packages/core/test/support/servers';
import { SLEEP } from '../../packages/pg/test/support/postgres';
import type { DriverName } from './programs/drivers';
import type { Step } from './programs/service';
import { useBackends } from './support/backends';
import { FRAMEWORKS, type Service, startService, useService } from './support/service';

const backends = useBackends();

const UNREAD: DriverName[] = ['mysql2 with callbacks', 'Sequelize', 'plain pg', 'ioredis'];
const HTTP: DriverName[] = ['undici 6', 'node:http', 'node:http2'];
const MAIL: Step = ['call', 'POST', 'mail'];

/** Sends a request that takes `steps`, runs out of time and then tries to send a mail. */
async function expectStopped(service: Service, method: string, ...steps: Step[]) {
  const request = await service.sendShort(method, [...steps, ['work'], MAIL]);
  expect(await request.status).toBe(504);
  await service.resume();
  expect(await request.ending()).toBe('stopped');
  expect(await backends.written()).not.toContain('mail');
  expect((await service.event('request.expired')).write).toBeUndefined();
}

describe.each(FRAMEWORKS)('on %s', (framework) => {
  const service = useService(backends, { framework, timebound: true });

  test.each(UNREAD)('a late GET is stopped, though it has used %s', async (driver) => {
    await service.run(['open', driver]);
    await expectStopped(service, 'GET', ['read', driver]);
  });

  test('a late POST is stopped if a driver was used only before it began', async () => {
    await service.run(['open', 'ioredis'], ['write', 'ioredis', 'earlier']);
    await expectStopped(service, 'POST');
  });

  test('a late POST is stopped if it has only logged', () =>
    expectStopped(service, 'POST', ['log']));

  test.each(HTTP)('a late POST is stopped if it has only read through %s', async (driver) => {
    await service.run(['open', driver]);
    await expectStopped(service, 'POST', ['open', driver], ['read', driver]);
  });

  test('a late POST is stopped if it has only read through fetch', async () => {
    await expectStopped(service, 'POST', ['plainFetch', 'price']);
  });

  test('a late POST is stopped if other requests were only answered meanwhile', async () => {
    const request = await service.sendShort('POST', [['work'], MAIL]);
    expect(await (await service.send('POST', [])).status).toBe(200);
    expect(await request.status).toBe(504);
    await service.resume();
    expect(await request.ending()).toBe('stopped');
  });

  describe.each(['an open', 'a new'])('on %s connection of deadlinePool', (state) => {
    beforeEach(async () => {
      await service.run(['wrapPool']);
      if (state === 'an open') await service.run(['queryWrappedPool', 'SELECT 1']);
    });

    test('a late POST is stopped if it has only selected', async () => {
      // Under a short limit, a slow machine could stop the SELECT itself.
      const request = await service.sendShort('POST', [['work'], MAIL]);
      const reader = await service.send('POST', [['queryWrappedPool', 'SELECT 1']]);
      expect([await reader.status, await request.status]).toEqual([200, 504]);
      await service.resume();
      expect(await request.ending()).toBe('stopped');
    });

    test("a POST's slow SELECT is cancelled, and that spares no other POST", async () => {
      const other = await service.sendShort('POST', [['work'], MAIL]);
      const request = await service.sendShort('POST', [['queryWrappedPool', SLEEP]]);
      expect(await request.status).toBe(504);
      // Far sooner than the grace would end.
      await until(async () => (await backends.postgres.sleepers()) === 0);
      expect(await request.ending()).toBe('stopped');
      await service.resume();
      expect(await other.ending()).toBe('stopped');
    });
  });
});

describe('with assumeWrites: false', () => {
  const options = { assumeWrites: false };
  const service = useService(backends, { framework: 'Express', timebound: true, options });

  test.each(UNREAD)('a late POST is stopped, though it has used %s', async (driver) => {
    await service.run(['open', driver]);
    await expectStopped(service, 'POST', ['read', driver]);
  });

  test('a marked write is still followed up', async () => {
    await service.run(['open', 'ioredis']);
    const steps: Step[] = [['markWrite'], ['write', 'ioredis', 'order'], ['work'], MAIL];
    const request = await service.sendShort('POST', steps);
    expect(await request.status).toBe(504);
    await service.resume();
    expect(await request.ending()).toBe('finished');
    expect(await backends.written()).toEqual(['mail', 'order']);
  });
});

describe.each(FRAMEWORKS)('beside a driver that is never quiet, on %s', (framework) => {
  test('the grace ends, for a call that hangs and for close()', async () => {
    const options = { graceMs: 300 };
    const service = await startService(backends, { framework, timebound: true, options });
    await service.run(['open', 'a TLS socket'], ['open', 'ioredis'], ['chatter', 'a TLS socket']);
    const write: Step = ['write', 'ioredis', 'order'];
    const calling = await service.sendShort('POST', [write, ['call', 'GET', 'never']]);
    const working = await service.sendShort('POST', [write, ['work']]);
    expect([await calling.status, await working.status]).toEqual([504, 504]);
    expect(await calling.ending()).toBe('stopped');

    await service.terminate();
    expect(await service.exitCode).toBe(0);
  });
});
