import { queue as asyncQueue } from 'async';
import { bulkhead } from 'cockatiel';
import fastq from 'fastq';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import PQueue from 'p-queue';
import { currentDeadline, type DeadlineOptions, isCallerGone } from '../../src';
import { backend, client } from '../support/backend';
import {
  aborted,
  ADAPTERS,
  limited,
  LONG_MS,
  runOut,
  setLimit,
  type Visit,
} from '../support/frameworks';
import { afterTest, failureOf, recordEvents, serve, sleep, until } from '../support/servers';
import { begin, visit } from '../support/visitors';

type Job = () => Promise<string>;

/** Each makes a queue that runs one job at a time. */
const QUEUES: Record<string, () => (job: Job) => Promise<unknown>> = {
  'p-queue'() {
    const queue = new PQueue({ concurrency: 1 });
    return (job) => queue.add(job);
  },
  'p-limit': () => pLimit(1),
  fastq: () => fastq.promise((job: Job) => job(), 1).push,
  async: () =>
    asyncQueue((job: Job, done) => void job().then((it) => done(null, it), done), 1).pushAsync,
  cockatiel() {
    const policy = bulkhead(1, 10);
    return (job) => policy.execute(job);
  },
};

describe.each(ADAPTERS)('shared work on $name', ({ app }) => {
  const start = (handler: (visit: Visit) => unknown, options: Partial<DeadlineOptions> = {}) =>
    serve(
      app()
        .deadline({ ...options, limitMs: LONG_MS })
        .handle(limited(options.limitMs ?? LONG_MS, handler)),
    );

  test('outlives the closed tab of the request that began it', async () => {
    const seen: any[] = [];
    const url = await serve((_req, res) => seen.push(res));
    const fetchMethod = async () => (await client.get(url)).data;
    const cache = new LRUCache<string, string>({ max: 1, fetchMethod });
    const events = recordEvents();
    const origin = await start(() => cache.fetch('prices'));
    const first = begin(origin);
    await until(() => seen.length);
    first.req.destroy();
    const replies = Promise.all([visit(origin), visit(origin), visit(origin)]);
    await until(() => events.length);
    seen[0].end('/prices');
    expect((await replies).map(({ text }) => text)).toEqual(['/prices', '/prices', '/prices']);
    expect(seen).toHaveLength(1);
  });

  test.each([
    ['a second later', {}, 950],
    ['at once with cancelOnDisconnect', { cancelOnDisconnect: true }, 0],
  ])('is stopped after a hang-up, %s', async (_name, options, leastMs) => {
    const { url, seen } = await backend();
    let failure, abortedFirst;
    const origin = await start(async ({ res }) => {
      res.on('close', () => setTimeout(() => (abortedFirst = failure !== undefined), 200));
      failure = await failureOf(client.get(`${url}/?ms=never`));
    }, options);
    const { req } = begin(origin);
    await until(() => seen.length);
    const leftAt = performance.now();
    req.destroy();
    await until(() => failure && seen[0].outcome && abortedFirst !== undefined);
    expect(seen[0].at! - leftAt).toBeGreaterThanOrEqual(leastMs);
    expect([isCallerGone(failure), abortedFirst || leastMs > 0]).toEqual([true, true]);
  });

  test.each(Object.keys(QUEUES))(
    "in %s goes on when the first job's time runs out",
    async (name) => {
      const { url, seen } = await backend();
      const run = QUEUES[name]();
      const visits: Visit[] = [];
      const origin = await start((visit) => {
        visits.push(visit);
        return run(async () => (await client.get(url + visit.req.url)).data);
      });
      const first = visit(`${origin}/first?ms=never`);
      await until(() => seen.length);
      const others = ['/a', '/b', '/c'].map(async (path) => (await visit(origin + path)).text);
      await until(() => visits.length === 4);
      await runOut(visits[0]);
      expect([(await first).status, ...(await Promise.all(others))]).toEqual([
        504,
        '/a',
        '/b',
        '/c',
      ]);
    },
  );

  test.each([false, true])(
    "fails with a 503 for another request's deadline (behind a catch-all: %s)",
    async (caught) => {
      const events = recordEvents();
      const { url, seen } = await backend();
      const visits: Visit[] = [];
      let shared;
      const built = app().deadline({ limitMs: LONG_MS });
      if (caught) built.catchAll();
      const origin = await serve(
        built.handle((visit) => (visits.push(visit), (shared ??= client.get(`${url}/?ms=never`)))),
      );
      const first = visit(origin);
      await until(() => seen.length);
      const second = visit(`${origin}/second`);
      await until(() => visits.length === 2);
      await runOut(visits[0]);
      const { status, headers } = await second;
      expect([(await first).status, status]).toEqual([504, 503]);
      expect(Object.keys(headers).filter((name) => /^x-(deadline|retry)/.test(name))).toEqual([]);
      expect(events.find(({ path }) => path === '/second')).toMatchObject({
        type: 'request.foreignDeadline',
        service: url,
      });
    },
  );

  test('that a handler has left running after a good reply is completed', async () => {
    const { url, seen } = await backend();
    const origin = await start(async (visit) => {
      void client.get(`${url}/?ms=100`);
      await until(() => seen.length);
      setLimit(visit, 1);
      return 'accepted';
    });
    expect((await visit(origin)).status).toBe(200);
    await until(() => seen[0]?.outcome);
    expect(seen[0].outcome).toBe('done');
  });

  test('stays refused for as long as a handler stalls, and no longer', async () => {
    let resume!: () => void;
    let during, after;
    const origin = await start(
      async ({ deadline }) => {
        await aborted(deadline.signal);
        await new Promise<void>((resolve) => (resume = resolve));
        during = currentDeadline()?.expired;
        void sleep(5).then(() => (after = `${currentDeadline()}`));
        throw deadline.signal.reason;
      },
      { limitMs: 30 },
    );
    await visit(origin);
    await until(() => resume);
    const aMinuteOn = jest.spyOn(performance, 'now').mockReturnValue(performance.now() + 60_000);
    afterTest(() => aMinuteOn.mockRestore());
    resume();
    await sleep(0);
    aMinuteOn.mockRestore();
    await until(() => after);
    expect([during, after]).toEqual([true, 'undefined']);
  });
});
