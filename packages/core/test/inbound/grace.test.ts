// Which work gets the grace, and from when it counts.

import { currentDeadline, isDeadlineExceeded, markWrite, withDeadline } from '../../src';
import { deadline } from '../../src/http';
import { backend, plainPost } from '../support/backend';
import { LONG_MS, runOut, SERVERS, setLimit, waitForTimeoutResponse } from '../support/frameworks';
import { failureOf, never, recordEvents, serve, sleep, until } from '../support/servers';
import { skippableClock } from '../support/skippable-clock';
import { begin, visit } from '../support/visitors';
import { busyBulkhead, inRequest, unknownDriver } from '../support/work';

const POST = { method: 'POST' };

const mayWork = () => withDeadline(1000, () => true).catch(() => false);

const inPost: typeof inRequest = (handler, options) => inRequest(handler, options, POST);

describe('a write long after the deadline', () => {
  test('gets a whole grace if it is the first, which a second neither renews nor ends', async () => {
    const skip = skippableClock();
    const steps = await inPost(async (visit) => {
      await runOut(visit);
      skip(60_000);
      const before = await mayWork();
      markWrite();
      skip(6000);
      markWrite();
      const during = await mayWork();
      skip(6000);
      return { before, during, after: await mayWork() };
    });
    expect(steps).toEqual({ before: false, during: true, after: false });
  });

  test('gets none if an assumed write has used it up', async () => {
    const skip = skippableClock();
    const ask = await unknownDriver();
    const wentOn = await inPost(async (visit) => {
      await ask();
      await runOut(visit);
      skip(60_000);
      markWrite();
      return mayWork();
    });
    expect(wentOn).toBe(false);
  });

  test('has what it waits for stopped at the end of that grace', async () => {
    const { mailer } = busyBulkhead();
    const handler = async (visit) => {
      await runOut(visit);
      await sleep(80);
      markWrite();
      return failureOf(mailer.run(never));
    };
    expect(isDeadlineExceeded(await inPost(handler, { graceMs: 50 }))).toBe(true);
  });
});

describe('a write under way', () => {
  const writeIn = (events: any[]) => events.find(({ type }) => type === 'request.expired').write;

  test('is still seen under assumeWrites: false', async () => {
    const { url } = await backend();
    const handler = (visit) => plainPost(url).then(() => runOut(visit).then(mayWork));
    expect(await inPost(handler, { assumeWrites: false })).toBe(true);
  });

  test('is noticed within a step', async () => {
    const { url } = await backend();
    const wentOn = await inPost(async (visit) => {
      await withDeadline(LONG_MS, () => plainPost(url));
      return runOut(visit).then(mayWork);
    });
    expect(wentOn).toBe(true);
  });

  test('is reported as what first showed it', async () => {
    const events = recordEvents();
    const { url } = await backend();
    await inPost((visit) => (markWrite(), plainPost(url).then(() => runOut(visit))));
    expect(writeIn(events)).toBe('marked');
  });

  test("is reported as seen if it is the caller's", async () => {
    const events = recordEvents();
    const handler = async (visit) => (setLimit(visit, 1), void (await sleep(5)), visit.res.end());
    await inRequest(handler, {}, { headers: { 'X-Write-Under-Way': 1 } });
    expect(writeIn(events)).toBe('seen');
  });

  test("of the caller's keeps a read from being cancelled by a hang-up", async () => {
    const events = recordEvents();
    let started;
    const origin = await serve(deadline({ limitMs: LONG_MS }, (_req, res) => (started = res)));
    const { req } = begin(origin, { headers: { 'X-Write-Under-Way': 1 } });
    await until(() => started);
    req.destroy();
    await until(() => events.length);
    started.end();
    expect(events).toMatchObject([{ type: 'request.disconnected', cancelled: false }]);
  });
});

test.each([
  ['GET', 'no time', [false, false]],
  ['POST', 'just the time that it took', [true, false]],
])("by sending its body slowly, an outsider's %s earns %s", async (method, _earns, expected) => {
  const skip = skippableClock();
  skip(LONG_MS);
  const wentOn: boolean[] = [];
  let started;
  const listener = deadline({ limitMs: LONG_MS }, async (req, res) => {
    started = true;
    await req.toArray();
    setLimit({ req, res }, 20_000);
    await waitForTimeoutResponse({ req, res });
    wentOn.push(await mayWork());
    skip(20_000);
    wentOn.push(await mayWork());
  });
  const headers = { 'X-Forwarded-For': '203.0.113.9', 'Content-Length': 1 };
  const { req } = begin(await serve(listener), { method, headers });
  await until(() => started);
  skip(20_000);
  req.end('!');
  await until(() => wentOn.length === 2, LONG_MS);
  expect(wentOn).toEqual(expected);
});

describe.each(SERVERS)('a job that a handler leaves waiting, on $name', ({ listener }) => {
  /** What becomes of it, if its slot is free only after the deadline. */
  async function fate(status: number, { before = (): unknown => 0, after = (): unknown => 0 }) {
    const skip = skippableClock();
    const { mailer, free } = busyBulkhead();
    let job!: Promise<string>;
    const origin = await serve(
      listener({ limitMs: LONG_MS }, async ({ res }) => {
        await before();
        job = mailer.run(() => 'run').catch(() => 'stopped');
        res.writeHead(status).end();
      }),
    );
    expect((await visit(origin, POST)).status).toBe(status);
    await after();
    skip(LONG_MS);
    free();
    return job;
  }

  test.each([
    [202, 'run'],
    [404, 'run'],
    [500, 'stopped'],
  ])('after a %d is %s', async (status, expected) => {
    expect(await fate(status, {})).toBe(expected);
  });

  test('after a 500 is run if the handler may have written', async () => {
    expect(await fate(500, { before: await unknownDriver() })).toBe('run');
  });

  test('after a 500 is not saved by what others write later', async () => {
    expect(await fate(500, { after: await unknownDriver() })).toBe('stopped');
  });

  test.each([20, 0])('after a good reply outlives a grace period of %d ms', async (graceMs) => {
    const { mailer, free } = busyBulkhead();
    let job;
    const origin = await serve(
      listener({ limitMs: LONG_MS, graceMs }, (visit) => {
        job = mailer.run(() => 'run');
        setLimit(visit, 1);
        visit.res.end();
      }),
    );
    expect((await visit(origin)).status).toBe(200);
    await sleep(graceMs + 30);
    free();
    expect(await job).toBe('run');
  });
});

test.each([
  [200, 'run'],
  [500, 'stopped'],
])('a job that is left waiting by a %d to a caller who has gone is %s', async (status, fate) => {
  const skip = skippableClock();
  const { mailer, free } = busyBulkhead();
  let job;
  const listener = deadline({ limitMs: LONG_MS }, (req, res) => {
    job = mailer.run(() => 'run').catch(() => 'stopped');
    currentDeadline()!.signal.onabort = () => {
      res.writeHead(status).end();
      skip(2000);
      free();
    };
    req.socket.destroy();
  });
  await failureOf(visit(await serve(listener)));
  expect(await job).toBe(fate);
});

test.each([
  [200, 'goes on'],
  [500, 'is stopped'],
])('work for a streamed %d %s just past the stream limit', async (status, fate) => {
  const skip = skippableClock();
  const { mailer, free } = busyBulkhead();
  const handler = async ({ res }) => {
    res.writeHead(status).write('last part');
    const job = mailer.run(() => 'goes on').catch(() => 'is stopped');
    // The slot comes free just past the limit, and the stream ends before the timer can cut it.
    skip(20_000);
    free();
    return job;
  };
  expect(await inRequest(handler, { streamLimitMs: 20_000 })).toBe(fate);
});
