// What a service does without timebound, it must still do with it. So each test runs on both.

import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { afterTest, sleep, until } from '../../packages/core/test/support/servers';
import type { DriverName } from './programs/drivers';
import type { Step } from './programs/service';
import { useBackends } from './support/backends';
import { FRAMEWORKS, SHORT_MS, startService, useService } from './support/service';

const backends = useBackends();

const SQL: DriverName[] = [
  'mysql2 with callbacks',
  'mysql2 with promises',
  'mysql2 on a Unix socket',
  'Sequelize',
  'plain pg',
];
const HTTP: DriverName[] = ['undici 6', 'node:http', 'node:http2'];
const ALL: DriverName[] = [...SQL, 'ioredis', 'a TLS socket', ...HTTP];
const POOL: DriverName = 'undici 6 with two connections';
const MAIL: Step = ['call', 'POST', 'mail'];

const times = <Item>(count: number, item: () => Item) => Array.from({ length: count }, item);

describe.each([
  ['with timebound', true],
  ['without timebound', false],
])('%s', (_name, timebound) => {
  /** Waits until the limit of each request has passed. Only timebound has answered them by then. */
  async function outOfTime(...requests: Array<{ status: Promise<unknown> }>) {
    if (!timebound) return sleep(SHORT_MS);
    for (const { status } of requests) expect(await status).toBe(504);
  }

  describe.each(FRAMEWORKS)('on %s', (framework) => {
    const service = useService(backends, { framework, timebound });
    // How bytes are noticed is the same on every framework.
    const some = (drivers: DriverName[]) =>
      framework === 'Express' ? drivers : drivers.filter((name) => /callbacks|Seq|6/.test(name));

    test.each(some(ALL))('a late POST follows up its write through %s', async (driver) => {
      await service.run(['open', driver]);
      const request = await service.sendShort('POST', [['write', driver, 'order'], ['work'], MAIL]);
      await outOfTime(request);
      await service.resume();

      expect(await request.ending()).toBe('finished');
      expect(await backends.written()).toEqual(['mail', 'order']);
      if (!timebound) return;
      const write = HTTP.includes(driver) ? 'seen' : 'assumed';
      expect(await service.event('request.expired')).toMatchObject({ write });
    });

    // Fastify's hooks end at the 504, since a hook that then refuses cannot be told from one that agrees.
    const goesOnToHandler = framework !== 'Fastify';

    if (goesOnToHandler) {
      test.each(some(SQL))(
        "the handler follows a middleware's slow write by %s",
        async (driver) => {
          await service.run(['open', driver]);
          const recover = await backends.stall();
          const request = await service.sendShort('POST', [MAIL], [['write', driver, 'order']]);
          await outOfTime(request);
          await recover();

          expect(await request.ending()).toBe('finished');
          expect(await backends.written()).toEqual(['mail', 'order']);
        },
      );
    }

    const places = goesOnToHandler ? ['the handler', 'a middleware'] : ['the handler'];
    describe.each(places)('a write of %s', (where) => {
      const pools = some([...SQL, 'undici 6', 'node:http']);

      test.each(pools)("is followed up if it leaves %s's queue late", async (driver) => {
        await service.run(['open', driver]);
        const recover = await backends.stall();
        await service.send('GET', [['read', driver]]);
        await until(backends.stalled);

        const write: Step = ['write', driver, 'order'];
        const request = await (where === 'the handler'
          ? service.sendShort('POST', [write, MAIL])
          : service.sendShort('POST', [MAIL], [write]));
        await outOfTime(request);
        expect(await backends.stalled()).toBe(1);
        await recover();

        expect(await request.ending()).toBe('finished');
        expect(await backends.written()).toEqual(['mail', 'order']);
      });
    });

    test.each(['POST', 'GET'])('a late %s follows up a marked write to a file', async (method) => {
      const folder = mkdtempSync(path.join(tmpdir(), 'timebound-ledger-'));
      afterTest(() => rmSync(folder, { recursive: true }));
      const ledger = path.join(folder, 'ledger');
      const steps: Step[] = [['markWrite'], ['append', ledger, 'order'], ['work'], MAIL];
      const request = await service.sendShort(method, steps);
      await outOfTime(request);
      await service.resume();

      expect(await request.ending()).toBe('finished');
      expect([readFileSync(ledger, 'utf8'), await backends.written()]).toEqual(['order', ['mail']]);
      if (!timebound) return;
      expect(await service.event('request.expired')).toMatchObject({ write: 'marked' });
    });

    test.each(some([POOL, 'node:http with two sockets']))(
      'six charges that share %s are all recorded',
      async (driver) => {
        await service.run(['open', driver]);
        const recover = await backends.stall();
        const steps: Step[] = [
          ['write', driver, 'charge'],
          ['call', 'POST', 'record'],
        ];
        const requests = await service.sendBurst(times(6, () => steps));
        await outOfTime(...requests);
        await recover();

        for (const request of requests) expect(await request.ending()).toBe('finished');
        expect(await backends.written()).toEqual([
          ...times(6, () => 'charge'),
          ...times(6, () => 'record'),
        ]);
      },
    );

    test.each(some(ALL))(
      'a callback of %s is not failed by the late request that connected',
      async (driver) => {
        // Loading the library takes time, which is not the late request's to spend.
        await service.run(['open', driver]);
        const opener = await service.sendShort('GET', [['open', driver], ['work']]);
        await outOfTime(opener);
        await service.working();

        const other = await service.send('GET', [['callFromCallback', driver, 'GET', 'price']]);
        expect([await other.ending(), await other.status]).toEqual(['finished', 200]);
        await service.resume();
        await opener.ending();
      },
    );
  });

  describe('on a connection that was opened before timebound was loaded', () => {
    const service = useService(backends, { framework: 'Express', timebound, early: ALL });

    test.each(ALL)('a late POST follows up its write through %s', async (driver) => {
      const request = await service.sendShort('POST', [['write', driver, 'order'], ['work'], MAIL]);
      await outOfTime(request);
      await service.resume();

      expect(await request.ending()).toBe('finished');
      expect(await backends.written()).toEqual(['mail', 'order']);
    });
  });

  describe.each<[string, DriverName[]]>([
    ['before', [POOL]],
    ['after', []],
  ])("in undici's pool, opened %s timebound was loaded", (_when, early) => {
    const service = useService(backends, { framework: 'Express', timebound, early });

    test.each(['read', 'download'] as const)(
      'a charge that waits behind a %s is recorded',
      async (ahead) => {
        if (early.length === 0) await service.run(['open', POOL]);
        const recover = await backends.stall();
        await Promise.all(times(2, () => service.send('GET', [[ahead, POOL]])));
        await until(async () => (await backends.stalled()) === 2);
        const request = await service.sendShort('POST', [
          ['write', POOL, 'charge'],
          ['call', 'POST', 'record'],
        ]);
        await outOfTime(request);
        await recover();

        expect(await request.ending()).toBe('finished');
        expect(await backends.written()).toEqual(['charge', 'record']);
      },
    );
  });

  describe.each(FRAMEWORKS)('at SIGTERM on %s', (framework) => {
    /** Long enough for a service that does not wait for its handlers to have ended. */
    const LINGER_MS = 200;

    test('close() waits for the payment of every order', async () => {
      const service = await startService(backends, { framework, timebound });
      const drivers: DriverName[] = ['mysql2 with promises', 'node:http'];
      for (const driver of drivers) await service.run(['open', driver]);
      const pay = (driver: DriverName): Step[] => [
        ['write', driver, 'order'],
        ['work'],
        ['write', driver, 'payment'],
      ];
      const requests = await service.sendBurst(
        drivers.flatMap((driver) => times(20, () => pay(driver))),
      );
      await outOfTime(...requests);
      await service.terminate();
      await sleep(LINGER_MS);
      await service.resume(40);

      expect(await service.exitCode).toBe(0);
      expect(await backends.written()).toEqual([
        ...times(40, () => 'order'),
        ...times(40, () => 'payment'),
      ]);
    });

    // Sequelize serves those who wait for a connection as it closes, and refuses their next query.
    test("close() waits for an order that is still in its pool's queue", async () => {
      const service = await startService(backends, { framework, timebound });
      await service.run(['open', 'Sequelize']);
      const recover = await backends.stall();
      const reader = await service.sendShort('GET', [['read', 'Sequelize']]);
      await until(backends.stalled);
      const request = await service.sendShort('POST', [
        ['write', 'Sequelize', 'order'],
        ['write', 'Sequelize', 'payment'],
      ]);
      await outOfTime(reader, request);
      await service.terminate();
      await sleep(LINGER_MS);
      await recover();

      expect(await service.exitCode).toBe(0);
      expect(await backends.written()).toEqual(['order', 'payment']);
    });
  });
});
