import { metrics } from '@opentelemetry/api';
import { bulkhead, markWrite, retry, RetryBudget, withDeadline } from '../../core/src';
import { events } from '../../core/src/support/events';
import {
  afterTest,
  block,
  failureOf,
  never,
  serve,
  sleep,
  until,
} from '../../core/test/support/servers';
import { keepSending, watchDoor } from '../../core/test/door/support';
import { deadline } from '../../express/src';
import { deadlineFetch } from '../../fetch/src';
import { instrument } from '../src';
import { instrumented, metricsSdk, service, within } from './support';

const METHOD = 'http.request.method';
const ROUTE = 'http.route';

const fail = () => Promise.reject(new Error('down'));
const failOnce = (name = 'stock') =>
  failureOf(retry(fail, { service: name, retryOn: () => false }));

describe('requests', () => {
  test('counts expiries by route pattern, limit and stage', async () => {
    const series = instrumented();
    const origin = await service({ limitMs: 300 }, (app) => app.get('/users/:id', never));

    await Promise.all([
      fetch(`${origin}/users/1?token=secret`),
      fetch(`${origin}/users/2`),
      fetch(`${origin}/users/3`, within(0)),
    ]);

    const common = { [METHOD]: 'GET', enforced: true };
    expect(new Set(await series('request.expired'))).toEqual(
      new Set([
        { ...common, [ROUTE]: '/users/:id', limit: 'local', stage: 'running', value: 2 },
        { ...common, limit: 'caller', stage: 'arrival', value: 1 },
      ]),
    );
  });

  test('counts shed requests apart from expiries', async () => {
    const series = instrumented();
    const total = async (name: string) => (await series(name)).reduce((n, s) => n + s.value, 0);
    const origin = await service({ limitMs: 100 }, (app) =>
      app.use((_req, res) => (block(30), res.end())),
    );

    const replies = await Promise.all(Array.from({ length: 40 }, () => fetch(origin)));

    const turnedAway = replies.filter(({ status }) => status === 504).length;
    expect(await series('request.shed')).toMatchObject([{ stage: 'queued', limit: 'local' }]);
    expect((await total('request.shed')) + (await total('request.expired'))).toBe(turnedAway);
  });

  test('tells what would have happened under enforce: false', async () => {
    const series = instrumented();
    const origin = await service({ limitMs: 20, enforce: false }, (app) =>
      app.get('/', async (_req, res) => {
        await sleep(100);
        res.json(await retry(() => 'sent', { service: 'stock', retryOn: () => false }));
      }),
    );

    expect(await (await fetch(origin)).json()).toBe('sent');

    expect(await series('request.expired')).toMatchObject([{ enforced: false, value: 1 }]);
    expect(await series('call.refused')).toMatchObject([{ enforced: false, value: 1 }]);
  });

  test('counts hang-ups, late writes and unreadable headers, without their values', async () => {
    const series = instrumented();
    const user = new AbortController();
    const origin = await service({ limitMs: 300 }, (app) => {
      app.get('/left', () => user.abort());
      app.get('/late', (req, res) =>
        req.deadline.signal.addEventListener('abort', () => res.end()),
      );
    });

    await failureOf(fetch(`${origin}/left`, { signal: user.signal }));
    await fetch(`${origin}/late`, within('soon'));

    expect(await series('request.disconnected')).toEqual([
      { [METHOD]: 'GET', [ROUTE]: '/left', cancelled: true, value: 1 },
    ]);
    expect(await series('request.late_write')).toEqual([
      { [METHOD]: 'GET', [ROUTE]: '/late', value: 1 },
    ]);
    expect(await series('header.invalid')).toEqual([
      { [METHOD]: 'GET', header: 'x-timeout-ms', value: 1 },
    ]);
  });

  test.each([true, false])(
    'records the true share of its limit that each route used (enforce: %s)',
    async (enforce) => {
      const series = instrumented();
      const origin = await service({ limitMs: 100, enforce }, (app) => {
        app.get('/slow/:id', (_req, res) => sleep(320).then(() => res.end()));
        app.get('/quick', deadline({ limitMs: 10_000 }), (_req, res) => res.end());
        app.get('/unlimited', deadline({ limitMs: Infinity }), (_req, res) => res.end());
      });

      for (const path of ['/unlimited', '/quick', '/slow/7']) await fetch(origin + path);
      await until(async () => (await series('request.overran')).length > 0);

      const [quick, slow, ...others] = await series('request.limit_used');
      expect(others).toEqual([]);
      expect(quick).toMatchObject({ [ROUTE]: '/quick', [METHOD]: 'GET', limit: 'local' });
      expect(quick.value.sum).toBeLessThan(0.1);
      expect(slow).toMatchObject({ [ROUTE]: '/slow/:id', value: { count: 1 } });
      expect(slow.value.sum).toBeGreaterThan(3);
      expect(slow.value.buckets.boundaries).toContain(3);
      expect(await series('request.overran')).toEqual([
        { [METHOD]: 'GET', [ROUTE]: '/slow/:id', limit: 'local', enforced: enforce, value: 1 },
      ]);
    },
  );

  test("counts outsiders' deadlines, and requests failed by another's", async () => {
    const series = instrumented();
    let fill: Promise<unknown> | undefined;
    const origin = await service({ limitMs: 5000 }, (app) => {
      app.get('/shared', () => (fill ??= retry(never, { service: 'cache', retryOn: () => false })));
    });

    const first = fetch(`${origin}/shared`, within(400));
    await until(() => fill !== undefined);
    const headers = { 'X-Timeout-Ms': '1', 'X-Forwarded-For': '203.0.113.7' };
    await Promise.all([first, fetch(`${origin}/shared`, { headers })]);

    expect(await series('header.untrusted')).toEqual([
      { [METHOD]: 'GET', header: 'x-timeout-ms', value: 1 },
    ]);
    expect(await series('request.foreign_deadline')).toEqual([
      { [METHOD]: 'GET', [ROUTE]: '/shared', service: 'cache', value: 1 },
    ]);
  });

  test('records the time left on arrival in seconds, for requests that have a limit', async () => {
    const series = instrumented();
    const origin = await service({ limitMs: Infinity }, (app) => app.use((_req, res) => res.end()));

    for (const init of [within(0), within(400), within(2000), {}]) await fetch(origin, init);

    const [only, ...others] = await series('request.time_left');
    expect(others).toEqual([]);
    expect(only).toMatchObject({ [METHOD]: 'GET', limit: 'caller' });
    const { sum, buckets } = only.value;
    expect(sum).toBeCloseTo(2.4);
    expect(buckets.boundaries.filter((_: number, i: number) => buckets.counts[i])).toEqual([
      0, 0.5, 2.5,
    ]);
  });
});

describe('calls', () => {
  test('counts retries, and refusals by reason', async () => {
    const series = instrumented();
    const origin = await serve((_req, res) => void res.writeHead(503).end());
    const call = deadlineFetch({ budget: new RetryBudget({ minRetries: 2 }) });

    await call(`${origin}/a?token=secret`);
    await call(`${origin}/b`);
    await call(`${origin}/c`, { method: 'POST' });

    expect(await series('retry.sent')).toEqual([{ service: origin, value: 2 }]);
    expect(await series('retry.refused')).toEqual(
      ['attempts', 'budget', 'unsafe'].map((reason) => ({ service: origin, reason, value: 1 })),
    );
  });

  test('counts calls that were refused, expired, failed or hedged', async () => {
    const series = instrumented();
    const options = { service: 'stock', retryOn: () => false, budget: new RetryBudget() };

    await failureOf(withDeadline(5000, () => retry(never, { ...options, marginMs: 6000 })));
    await failureOf(retry(never, { ...options, timeoutMs: 20 }));
    await failOnce();
    await retry(({ attempt }) => attempt === 2 || never(), { ...options, hedgeAfterMs: 5 });

    const once = { service: 'stock', value: 1 };
    expect(await series('call.refused')).toEqual([{ ...once, limit: 'step', enforced: true }]);
    expect(await series('call.expired')).toEqual([{ ...once, limit: 'call', enforced: true }]);
    expect(await series('call.failed')).toEqual([{ ...once, reason: 'final' }]);
    expect(await series('hedge.sent')).toEqual([once]);
  });
});

describe('budgets', () => {
  function use(budget: RetryBudget, name: string, calls: number, retries: number) {
    for (let i = 0; i < calls; i++) budget.recordCall(name);
    for (let i = 0; i < retries; i++) expect(budget.tryRetry(name)).toBe(true);
  }

  test("reports the process's budget and the user's", async () => {
    const payments = new RetryBudget();
    const series = instrumented({ budgets: { payments } });

    await failOnce('search');
    use(payments, 'bank', 90, 4);

    const bank = { budget: 'payments', service: 'bank' };
    const calls = await series('budget.calls');
    expect(calls).toContainEqual({ budget: 'default', service: 'search', value: 1 });
    expect(calls).toContainEqual({ ...bank, value: 90 });
    expect(await series('budget.retries')).toContainEqual({ ...bank, value: 4 });
    expect(await series('budget.utilization')).toContainEqual({ ...bank, value: 0.4 });
  });

  test('falls to zero once the window has passed', async () => {
    jest.useFakeTimers({ doNotFake: ['nextTick', 'setImmediate'] });
    afterTest(jest.useRealTimers);
    const own = new RetryBudget();
    const series = instrumented({ budgets: { own } });
    const bank = { budget: 'own', service: 'bank' };

    use(own, 'bank', 1, 3);
    expect(await series('budget.utilization')).toContainEqual({ ...bank, value: 1 });
    jest.advanceTimersByTime(20_000);
    expect(await series('budget.utilization')).toContainEqual({ ...bank, value: 0 });
  });

  test.each([
    [{ ratio: 0, minRetries: 0 }, 0],
    [{ ratio: 1 }, 2],
  ])('reports a number for a budget of %j', async (options, retries) => {
    const own = new RetryBudget(options);
    const series = instrumented({ budgets: { own } });

    use(own, 'bank', 1, retries);

    expect(await series('budget.utilization')).toContainEqual({
      budget: 'own',
      service: 'bank',
      value: 0,
    });
  });

  test('adds up the services beyond the cap, and reports the fullest', async () => {
    const own = new RetryBudget();
    const series = instrumented({ budgets: { own }, maxServices: 0 });

    use(own, 'a', 1, 3);
    use(own, 'b', 90, 0);

    const other = { budget: 'own', service: '_OTHER' };
    expect(await series('budget.calls')).toContainEqual({ ...other, value: 91 });
    expect(await series('budget.utilization')).toContainEqual({ ...other, value: 1 });
  });
});

describe('queues', () => {
  test('shows the limit at the door, and counts it with no path in a label', async () => {
    const series = instrumented();
    const atDoor = async (gauge: string) =>
      (await series(`queue.${gauge}`)).find(({ queue }) => queue === 'door').value;
    const origin = await service({ limitMs: 300 }, (app) => app.use(never));
    const door = watchDoor('/reports');

    await keepSending(
      () => fetch(`${origin}/reports`),
      () => door.limited().length > 0,
    );

    expect(await series('door.limited')).toEqual([
      { reason: 'unanswered', value: expect.any(Number) },
    ]);
    expect([await atDoor('overloaded'), await atDoor('capacity')]).toEqual([1, 1]);
    await until(async () => (await atDoor('overloaded')) === 0);
    expect(await series('door.lifted')).toEqual([{ reason: 'unneeded', value: 1 }]);
    expect(await atDoor('capacity')).toBe(0);
  });

  test('labels an expiry with the kind of its write', async () => {
    const series = instrumented();
    const origin = await service({ limitMs: 100, graceMs: 50 }, (app) =>
      app.use(() => markWrite()),
    );
    await fetch(origin);
    expect(await series('request.expired')).toMatchObject([{ write: 'marked' }]);
  });

  test('reports the slots of bulkheads, and adds up those that share a name', async () => {
    const series = instrumented();
    const valueOf = async (gauge: string, name: string) =>
      (await series(`queue.${gauge}`)).find((each) => each.service === name);
    const shards = [bulkhead({ name: 'redis', max: 2 }), bulkhead({ name: 'redis', max: 1 })];
    const learned = bulkhead({ name: 'search' });
    let release!: () => void;
    const held = new Promise<void>((resolve) => (release = resolve));

    const runs = [...shards, ...shards, ...shards, learned].map((each) => each.run(() => held));

    const redis = { queue: 'bulkhead', service: 'redis' };
    expect(await valueOf('running', 'redis')).toEqual({ ...redis, value: 3 });
    expect(await valueOf('waiting', 'redis')).toEqual({ ...redis, value: 3 });
    expect(await valueOf('capacity', 'redis')).toEqual({ ...redis, value: 3 });
    expect(await valueOf('overloaded', 'redis')).toEqual({ ...redis, value: 0 });
    expect(await valueOf('capacity', 'search')).toMatchObject({ value: 0 });
    release();
    await Promise.all(runs);
    expect(await valueOf('running', 'redis')).toMatchObject({ value: 0 });
  });
});

describe('labels', () => {
  test('names the first 100 services, unless a name is too long', async () => {
    const series = instrumented();

    await failOnce('x'.repeat(257));
    const budget = new RetryBudget();
    for (let i = 0; i < 300; i++) {
      await failureOf(retry(fail, { service: `host-${i % 150}`, retryOn: () => false, budget }));
    }

    const failed = await series('call.failed');
    expect(failed).toHaveLength(101);
    expect(failed).toContainEqual({ service: 'host-99', reason: 'final', value: 2 });
    expect(failed).toContainEqual({ service: '_OTHER', reason: 'final', value: 101 });
  });

  test('keeps one series for any number of paths and unusual methods', async () => {
    const series = instrumented();
    const origin = await service({ limitMs: 1000 }, () => {});

    for (const method of ['PURGE', 'MKCOL', 'LOCK']) {
      await fetch(`${origin}/${method}`, { method, ...within(0) });
    }

    expect(await series('request.expired')).toEqual([
      { [METHOD]: '_OTHER', limit: 'caller', stage: 'arrival', enforced: true, value: 3 },
    ]);
    expect(await series('request.time_left')).toMatchObject([{ [METHOD]: '_OTHER' }]);
  });

  test('caps route patterns', async () => {
    const series = instrumented({ maxRoutes: 1 });
    const paths = ['/a', '/b', '/c'];
    const origin = await service({ limitMs: 200 }, (app) => paths.map((p) => app.get(p, never)));

    for (const path of paths) await fetch(origin + path);

    expect(await series('request.expired')).toMatchObject([
      { [ROUTE]: '/a', value: 1 },
      { [ROUTE]: '_OTHER', value: 2 },
    ]);
  });
});

describe('set-up', () => {
  afterEach(() => metrics.disable());

  test.each(['before', 'after'])('uses a global SDK that is registered %s', async (when) => {
    const { meterProvider, series } = metricsSdk();
    if (when === 'before') metrics.setGlobalMeterProvider(meterProvider);
    afterTest(instrument());
    if (when === 'after') metrics.setGlobalMeterProvider(meterProvider);

    await failOnce(when);

    expect(await series('call.failed')).toMatchObject([{ service: when, value: 1 }]);
    expect(await series('budget.calls')).toContainEqual({
      budget: 'default',
      service: when,
      value: 1,
    });
  });

  test('counts once however often it is called, until every call is undone', async () => {
    const { meterProvider, series } = metricsSdk();
    const countAfterFailure = async () => (
      await failOnce(),
      (await series('call.failed'))[0].value
    );
    const [first, second, third] = [1, 2, 3].map(() => instrument({ meterProvider }));

    expect(await countAfterFailure()).toBe(1);
    first();
    first();
    expect(await countAfterFailure()).toBe(2);
    third();
    expect(await countAfterFailure()).toBe(3);
    second();
    expect(await countAfterFailure()).toBe(3);
    expect(events.hasSubscribers).toBe(false);
  });

  test('counts once when two installed copies are called', async () => {
    const { meterProvider, series } = metricsSdk();
    afterTest(instrument({ meterProvider }));
    jest.isolateModules(() => afterTest(require('../src').instrument({ meterProvider })));

    await failOnce();

    expect(await series('call.failed')).toMatchObject([{ value: 1 }]);
  });

  test('stops reading a budget when undone', async () => {
    const { meterProvider, series } = metricsSdk();
    const own = new RetryBudget();
    own.recordCall('bank');

    instrument({ meterProvider, budgets: { own } })();

    expect(await series('budget.calls')).toEqual([]);
  });

  test('is left as it was by a call whose provider throws', async () => {
    const series = instrumented();
    const getMeter = () => {
      throw new Error('broken');
    };

    expect(() => instrument({ meterProvider: { getMeter } })).toThrow('broken');

    await failOnce();
    expect(await series('call.failed')).toMatchObject([{ value: 1 }]);
  });

  test.each([
    [{ meterProvider: {} }, 'meterProvider must be a MeterProvider'],
    [{ budgets: [new RetryBudget()] }, 'budgets must be'],
    [{ budgets: new Map([['own', new RetryBudget()]]) }, 'budgets must be'],
    [{ budgets: { own: null } }, 'budgets must be'],
    [{ budgets: { default: new RetryBudget() } }, "other than 'default'"],
    [{ maxServices: Infinity }, 'maxServices must be an integer'],
    [{ maxService: 1 }, 'maxService must be left out'],
  ])('refuses bad options: %#', (options, message) => {
    expect(() => instrument(options as any)).toThrow(message);
  });
});
