import { AsyncLocalStorage } from 'node:async_hooks';
import {
  type Bulkhead,
  bulkhead,
  CallerGoneError,
  currentDeadline,
  type DeadlineOptions,
  isDeadlineExceeded,
  markWrite,
  onEvent,
  withDeadline,
  withoutDeadline,
} from '../../src';
import { bottlenecks } from '../../src/queue/bottlenecks';
import { EXPRESSES, type Visit } from '../support/frameworks';
import { collectUntil } from '../support/memory';
import {
  afterTest,
  block,
  failureOf,
  never,
  recordEvents,
  serve,
  sleep,
  until,
} from '../support/servers';

const gauge = (name: string) => bottlenecks().findLast((one) => one.name === name)!;

/** Takes a slot, and returns the way to give it back. */
function occupy(gate: Bulkhead) {
  let free!: () => void;
  const held = new Promise<void>((resolve) => (free = resolve));
  void gate.run(() => held);
  return free;
}

/** Proves a bulkhead of one overloaded, and leaves its slot taken and a backlog of one. */
async function overload(gate: Bulkhead) {
  const leave = new AbortController();
  afterTest(() => leave.abort());
  let free: (() => void) | undefined;
  const hold = () => new Promise<void>((resolve) => (free = resolve));
  while (!free) {
    const first = occupy(gate);
    withDeadline(60_000, () => gate.run(() => {}), { signal: leave.signal }).catch(() => {});
    const lost = Array.from({ length: 30 }, () => withDeadline(50, () => gate.run(hold)));
    first();
    await Promise.allSettled(lost);
  }
  return free;
}

/** Any use of a bulkhead makes it look at its queue. */
const nudge = (gate: Bulkhead) => void gate.run(() => {});

const service = (options: DeadlineOptions, handler: (visit: Visit) => unknown) =>
  serve(EXPRESSES[1]!.app().deadline(options).handle(handler));

test.each([
  [undefined, 'name must be a non-empty string'],
  [{ name: 'a', max: 0 }, 'max must be an integer of 1 or more'],
  [{ name: 'a', max: '5' }, 'max must be an integer of 1 or more'],
  [{ name: 'a', limit: 5 }, 'the options are name, max'],
])('refuses the options %j', (options, message) => {
  expect(() => bulkhead(options as never)).toThrow(message);
});

test('passes on results and errors, and frees the slot after each', async () => {
  const gate = bulkhead({ name: 'results', max: 1 });
  const error = new Error('own');
  const throws = () => {
    throw error;
  };
  await expect(gate.run(throws)).rejects.toBe(error);
  await expect(gate.run(() => Promise.reject(error))).rejects.toBe(error);
  await expect(gate.run(Promise.resolve() as never)).rejects.toThrow('fn must be a function');
  await expect(gate.run(() => 7)).resolves.toBe(7);
});

test.each([
  [3, 3],
  [undefined, 50],
])('with a max of %s, runs %d of 50 at once, in order', async (max, most) => {
  const gate = bulkhead({ name: 'count', max });
  const started: number[] = [];
  let peak = 0;
  const ids = [...Array(50).keys()];
  const job = async (id: number) => {
    started.push(id);
    peak = Math.max(peak, gauge('count').running);
    await sleep(1);
  };
  await withDeadline(5000, () => Promise.all(ids.map((id) => gate.run(() => job(id)))));
  expect([peak, started]).toEqual([most, ids]);
  expect(gauge('count')).toMatchObject({ waiting: 0, running: 0, capacity: max ?? Infinity });
});

test("runs each function in its caller's context, the earliest deadline first", async () => {
  const gate = bulkhead({ name: 'context', max: 1 });
  const store = new AsyncLocalStorage<number>();
  const seen: unknown[] = [];
  const free = occupy(gate);
  const all = [9000, 3000, 6000].map((ms) =>
    store.run(ms, withDeadline, ms, (own) =>
      gate.run(() => seen.push([store.getStore(), currentDeadline() === own])),
    ),
  );
  free();
  await Promise.all(all);
  expect(seen).toEqual([3000, 6000, 9000].map((ms) => [ms, true]));
});

test('ends the wait at the deadline, and never calls the function', async () => {
  const events = recordEvents();
  const gate = bulkhead({ name: 'waits', max: 1 });
  const fn = jest.fn();
  const free = occupy(gate);
  let run!: Promise<unknown>;
  await failureOf(withDeadline(20, () => (run = gate.run(fn))));
  expect(isDeadlineExceeded(await failureOf(run))).toBe(true);
  free();
  await gate.run(() => {});
  expect(fn).not.toHaveBeenCalled();
  expect(events).toMatchObject([
    { type: 'call.refused', service: 'waits', limit: 'step', attempt: 0, enforced: true },
  ]);
});

test('rejects at the deadline, and keeps the slot until the function has settled', async () => {
  const events = recordEvents();
  const gate = bulkhead({ name: 'holds', max: 1 });
  let fail!: (error: Error) => void;
  let run!: Promise<unknown>;
  const slow = () => new Promise((_, reject) => (fail = reject));
  await failureOf(withDeadline(50, () => (run = gate.run(slow))));
  expect(isDeadlineExceeded(await failureOf(run))).toBe(true);
  const next = gate.run(() => 'next');
  expect(gauge('holds')).toMatchObject({ running: 1, waiting: 1 });
  fail(new Error('too late to matter'));
  expect(await next).toBe('next');
  expect(events).toMatchObject([{ type: 'call.expired', service: 'holds', limitMs: 50 }]);
});

test('does not start a waiter whose deadline passed while the loop was busy', async () => {
  const events = recordEvents();
  const gate = bulkhead({ name: 'busy loop', max: 1 });
  const fn = jest.fn();
  const free = occupy(gate);
  const failure = failureOf(withDeadline(10, () => gate.run(fn)));
  block(15);
  free();
  expect(isDeadlineExceeded(await failure)).toBe(true);
  expect(await gate.run(() => 'free')).toBe('free');
  expect(fn).not.toHaveBeenCalled();
  expect(events).toMatchObject([{ type: 'call.refused', service: 'busy loop' }]);
});

test("publishes its events in its caller's context, with the time that the job had", async () => {
  jest.useFakeTimers();
  afterTest(() => jest.useRealTimers());
  const store = new AsyncLocalStorage<string>();
  const seen: unknown[] = [];
  afterTest(onEvent((event) => seen.push({ ...event, context: store.getStore() })));
  const gate = bulkhead({ name: 'events', max: 1 });
  const job = () => sleep(30).then(() => gate.run(never));
  for (const name of ['runs', 'waits']) store.run(name, withDeadline, 100, job).catch(() => {});
  await jest.advanceTimersByTimeAsync(100);
  const facts = { service: 'events', method: undefined, grantedMs: 70, elapsedMs: 70 };
  expect(seen).toMatchObject([
    { ...facts, type: 'call.expired', attempt: 1, context: 'runs' },
    { ...facts, type: 'call.refused', attempt: 0, context: 'waits' },
  ]);
});

test.each([
  [new CallerGoneError(), [{ type: 'call.refused', limit: 'disconnect' }]],
  [new Error('shutting down'), []],
])('a signal that ends jobs with %s is no expiry', async (reason, published) => {
  const events = recordEvents();
  const gate = bulkhead({ name: 'signalled', max: 1 });
  const caller = new AbortController();
  const jobs: Promise<any>[] = [];
  const work = () => (jobs.push(failureOf(gate.run(never)), failureOf(gate.run(never))), never());
  const step = failureOf(withDeadline(60_000, work, { signal: caller.signal }));
  caller.abort(reason);
  expect(await step).toBe(reason);
  const { name, message, code } = reason as CallerGoneError;
  const like = { name, message, code, cause: reason };
  expect(await Promise.all(jobs)).toMatchObject([like, like]);
  expect(events).toMatchObject(published);
});

describe('after the deadline', () => {
  const gate = bulkhead({ name: 'late' });

  test('refuses the work of a function that is still running', async () => {
    let late: Promise<unknown> | undefined;
    const work = () => sleep(30).then(() => (late = gate.run(() => 'ran')));
    await failureOf(withDeadline(5, work));
    await until(() => late && [late]);
    expect(isDeadlineExceeded(await failureOf(late!))).toBe(true);
  });

  test('runs work that a shared queue starts as that function ends', async () => {
    let next: Promise<unknown> | undefined;
    const work = () => sleep(30).then(() => void (next = gate.run(() => 'ran')));
    await failureOf(withDeadline(5, work));
    await until(() => next && [next]);
    expect(await next).toBe('ran');
  });
});

describe('nested use', () => {
  let warn: jest.SpyInstance;
  beforeEach(() => (warn = jest.spyOn(process, 'emitWarning').mockImplementation()));
  afterEach(() => warn.mockRestore());

  test('leaves a follow-up waiting until the outer function has ended', async () => {
    const gate = bulkhead({ name: 'mutex', max: 1 });
    const order: string[] = [];
    await gate.run(async () => {
      void gate.run(() => order.push('follow-up'));
      await sleep(10);
      order.push('outer');
    });
    expect(order).toEqual(['outer', 'follow-up']);
    expect(warn).not.toHaveBeenCalled();
  });

  test('that deadlocks is ended by the deadline, and reported', async () => {
    const gate = bulkhead({ name: 'stuck', max: 1 });
    const other = bulkhead({ name: 'between' });
    await failureOf(withDeadline(50, () => gate.run(() => other.run(() => gate.run(() => {})))));
    expect(await gate.run(() => 'free')).toBe('free');
    expect(warn.mock.calls).toEqual([[expect.stringContaining('"stuck"'), expect.anything()]]);
  });

  test('that deadlocks once the outer function has outlived its request is ended too', async () => {
    const gate = bulkhead({ name: 'outlived', max: 1 });
    let answered!: () => void;
    const late = new Promise<void>((resolve) => (answered = resolve));
    const inner = jest.fn();
    const origin = await service({ limitMs: 300 }, () =>
      gate.run(() => late.then(() => gate.run(inner))),
    );
    expect((await fetch(origin)).status).toBe(504);
    answered();
    expect(await gate.run(() => 'free')).toBe('free');
    expect(inner).not.toHaveBeenCalled();
  });

  describe('on a fake clock', () => {
    const advance = (ms: number) => jest.advanceTimersByTimeAsync(ms);
    beforeEach(() => jest.useFakeTimers());
    afterEach(() => jest.useRealTimers());

    test('a deadlock after a step has run out ends a second later, with that error', async () => {
      const gate = bulkhead({ name: 'left running', max: 1 });
      let nested!: Promise<unknown>;
      const outer = () => sleep(100).then(() => (nested = failureOf(gate.run(() => {}))));
      await Promise.all([failureOf(withDeadline(50, () => gate.run(outer))), advance(1000)]);
      expect(gauge('left running').waiting).toBe(1);
      await advance(100);
      expect(await nested).toMatchObject({ limit: 'step', limitMs: 50 });
      expect(gauge('left running')).toMatchObject({ waiting: 0, running: 0 });
    });

    test.each([
      ['is detached', (run: () => unknown) => withoutDeadline(run)],
      ['has a deadline of its own', (run: () => unknown) => withDeadline(60_000, run)],
    ])('a follow-up that %s outwaits an outer function that was given up', async (_, within) => {
      const gate = bulkhead({ name: 'follow-up', max: 1 });
      let followUp: unknown;
      const outer = async () => {
        await sleep(100);
        followUp = within(() => gate.run(() => 'ran'));
        await sleep(5000);
      };
      await Promise.all([failureOf(withDeadline(50, () => gate.run(outer))), advance(6000)]);
      expect(await followUp).toBe('ran');
    });

    test('a long wait is not reported once the outer function has ended, or by another bulkhead', async () => {
      const gate = bulkhead({ name: 'busy', max: 1 });
      const other = bulkhead({ name: 'other', max: 1 });
      const waits: unknown[] = [];
      const first = gate.run(async () => {
        await sleep(10);
        waits.push(gate.run(() => {}));
      });
      waits.push(gate.run(() => sleep(3000)));
      waits.push(other.run(() => gate.run(() => {})));
      await advance(4000);
      await Promise.all([first, ...waits]);
      expect(warn).not.toHaveBeenCalled();
      expect(jest.getTimerCount()).toBe(0);
    });
  });

  test('that deadlocks with no deadline is reported too', async () => {
    const gate = bulkhead({ name: 'stuck for good', max: 1 });
    void gate.run(() => gate.run(() => {}));
    await until(() => warn.mock.calls.length > 0);
    expect(warn.mock.calls[0][0]).toContain('deadlocks');
  });
});

test('is listed for gauges only while it is in use', async () => {
  await bulkhead({ name: 'dropped' }).run(() => expect(gauge('dropped').kind).toBe('bulkhead'));
  await collectUntil(() => !gauge('dropped'));
});

describe('in a job, an overloaded bulkhead', () => {
  /** The error with which `waiting` ends, while others keep using the bulkhead. */
  async function endOf(gate: Bulkhead, waiting: Promise<unknown>) {
    let error;
    waiting.catch((failure) => (error = failure));
    await until(() => (nudge(gate), error));
    return error;
  }

  test('sheds early, and names itself', async () => {
    const gate = bulkhead({ name: 'job', max: 1 });
    await overload(gate);
    const error = await endOf(
      gate,
      withDeadline(1500, () => gate.run(() => 'ok')),
    );
    expect([isDeadlineExceeded(error), error.message]).toEqual([
      true,
      'Deadline exceeded: job is overloaded',
    ]);
  });

  test('does not shed one that began without waiting', async () => {
    const gate = bulkhead({ name: 'job begun', max: 1 });
    const job = withDeadline(1500, async () => {
      await gate.run(() => {});
      await withoutDeadline(() => overload(gate));
      return gate.run(() => 'ok');
    });
    expect(await endOf(gate, job)).toMatchObject({ limit: 'step', limitMs: 1500 });
  });
});

describe('in a request', () => {
  test('an overloaded bulkhead sheds early, with a 504 that has no marker', async () => {
    const gate = bulkhead({ name: 'sheds', max: 1 });
    const origin = await service({ limitMs: 1500 }, () => gate.run(() => 'ok'));
    await overload(gate);
    const events = recordEvents();
    const reply = fetch(origin);
    await until(() => (nudge(gate), events.length > 0));
    const { status, headers } = await reply;
    expect([status, headers.get('x-deadline-expired')]).toEqual([504, null]);
    expect(events[0]).toMatchObject({ type: 'call.refused', service: 'sheds', limit: 'queue' });
    expect(events[0].elapsedMs).toBeGreaterThanOrEqual(events[0].grantedMs / 2 - 1);
  });

  test.each(['before', 'while'])('a write begun %s it waits is not shed', async (when) => {
    const gate = bulkhead({ name: `write ${when}`, max: 1 });
    let stored: Promise<string> | undefined;
    const origin = await service({ limitMs: 300 }, () => {
      if (when === 'before') markWrite();
      stored = gate.run(() => 'stored');
      markWrite();
      return stored;
    });
    const free = await overload(gate);
    expect((await fetch(origin, { method: 'POST' })).status).toBe(504);
    nudge(gate);
    expect(gauge(`write ${when}`).overloaded).toBe(true);
    free();
    expect(await stored).toBe('stored');
  });

  test('a job whose step has ended is not shed by that step’s limit', async () => {
    const gate = bulkhead({ name: 'inherited', max: 1 });
    const free = await overload(gate);
    let job!: Promise<string>;
    const outer = withDeadline(30_000, async () => {
      await withDeadline(40, () => void (job = gate.run(() => 'ran')));
      return job;
    });
    await sleep(30);
    nudge(gate);
    free();
    expect(await outer).toBe('ran');
  });

  test.each<[string, (work: () => unknown) => unknown]>([
    ['itself', (work) => work()],
    ['in a step', (work) => withDeadline(60_000, work)],
  ])('one that began without waiting, %s, is not shed', async (name, first) => {
    const gate = bulkhead({ name: `begun ${name}`, max: 1 });
    const events = recordEvents();
    let proven!: () => void;
    const origin = await service({ limitMs: 1000 }, async () => {
      await first(() => gate.run(() => {}));
      await new Promise<void>((resolve) => (proven = resolve));
      return gate.run(() => 'ok');
    });
    const reply = fetch(origin);
    await until(() => proven);
    await overload(gate);
    proven();
    events.length = 0;
    await until(() => (nudge(gate), events.length > 0));
    await reply;
    expect(events.filter(({ limit }) => limit === 'queue')).toEqual([]);
  });

  test('callers who hang up are no proof of overload', async () => {
    const gate = bulkhead({ name: 'hang-ups', max: 1 });
    const options = { limitMs: 60_000, cancelOnDisconnect: true };
    const origin = await service(options, () => gate.run(never));
    const free = occupy(gate);
    const callers = new AbortController();
    for (let i = 0; i < 15; i++) fetch(origin, { signal: callers.signal }).catch(() => {});
    await until(() => gauge('hang-ups').waiting === 15);
    free();
    await until(() => gauge('hang-ups').waiting === 14);
    callers.abort();
    await until(() => gauge('hang-ups').waiting === 0);
    expect(gauge('hang-ups').overloaded).toBe(false);
  });

  test('its waiters are stopped with one error for each bulkhead', async () => {
    const gates = ['first', 'second'].map((name) => bulkhead({ name, max: 1 }));
    let errors!: Promise<unknown[]>;
    const origin = await service({ limitMs: 60_000, cancelOnDisconnect: true }, () => {
      const jobs = Array.from({ length: 10 }, (_, i) => failureOf(gates[i % 2]!.run(never)));
      return (errors = Promise.all(jobs)).then(never);
    });
    const caller = new AbortController();
    fetch(origin, { signal: caller.signal }).catch(() => {});
    await until(() => gauge('second').waiting > 0);
    caller.abort();
    expect(new Set(await errors).size).toBe(2);
  });

  test('the loop turns, and others are refused, while a request’s many waiters fail', async () => {
    const gate = bulkhead({ name: 'many', max: 1 });
    occupy(gate);
    const failed: string[] = [];
    const callers = ['many', 'one'].map((name) => {
      const caller = new AbortController();
      const job = () => gate.run(never).catch(() => failed.push(name));
      const work = () => Promise.all(Array.from({ length: name === 'one' ? 1 : 5000 }, job));
      withDeadline(60_000, work, { signal: caller.signal }).catch(() => {});
      return caller;
    });
    for (const caller of callers) caller.abort();
    expect(gauge('many').waiting).toBe(0);
    await new Promise(setImmediate);
    expect(failed).toContain('one');
    expect(failed.length).toBeLessThan(4500);
    await until(() => failed.length === 5001);
  });

  test('a job that another request awaits is named in that one’s event', async () => {
    const events = recordEvents();
    const gate = bulkhead({ name: 'shared' });
    let shared: Promise<unknown> | undefined;
    const origin = await service({ limitMs: 60_000 }, () => (shared ??= gate.run(never)));
    const first = fetch(origin, { headers: { 'X-Timeout-Ms': '500' } });
    await until(() => shared && [shared]);
    expect([(await fetch(origin)).status, (await first).status]).toEqual([503, 504]);
    expect(events).toContainEqual(
      expect.objectContaining({ type: 'request.foreignDeadline', service: 'shared' }),
    );
  });

  test('a write that is noted within the turn before a refusal lets the job run', async () => {
    const gate = bulkhead({ name: 'late write' });
    let job: Promise<string> | undefined;
    const origin = await service({ limitMs: 300 }, async () => {
      await until(() => currentDeadline()!.expired);
      job = gate.run(() => 'ran');
      markWrite();
      return job;
    });
    await fetch(origin, { method: 'POST' });
    await until(() => job && [job]);
    expect(await job).toBe('ran');
  });

  test('a health check goes through an overloaded bulkhead first', async () => {
    const gate = bulkhead({ name: 'health', max: 1 });
    const order: unknown[] = [];
    const origin = await service({ limitMs: 60_000 }, ({ req }) =>
      gate.run(() => `${order.push(req.url)}`),
    );
    const free = await overload(gate);
    const replies = [];
    for (const path of ['/older', '/health', '/newer']) {
      const before = gauge('health').waiting;
      replies.push(fetch(origin + path));
      await until(() => gauge('health').waiting > before);
    }
    free();
    await Promise.all(replies);
    expect(order).toEqual(['/health', '/newer', '/older']);
  });

  test('higher priority goes first', async () => {
    const gate = bulkhead({ name: 'priority', max: 1 });
    const order: unknown[] = [];
    const origin = await service({ limitMs: 5000 }, ({ req }) =>
      gate.run(() => `${order.push(req.headers['x-priority'])}`),
    );
    const free = occupy(gate);
    const replies = [];
    for (const priority of ['low', 'normal', 'critical']) {
      replies.push(fetch(origin, { headers: { 'X-Priority': priority } }));
      await until(() => gauge('priority').waiting === replies.length);
    }
    free();
    await Promise.all(replies);
    expect(order).toEqual(['critical', 'normal', 'low']);
  });

  test('its time is counted under its name', async () => {
    const events = recordEvents();
    const gate = bulkhead({ name: 'redis' });
    const quick = bulkhead({ name: 'quick' });
    const work = () => quick.run(() => {}).then(() => gate.run(never));
    await fetch(await service({ limitMs: 500 }, () => withDeadline(5000, work)));
    const { spent } = events.find(({ type }) => type === 'request.expired');
    const long = spent.filter(({ name, ms }) => name !== 'queue' && ms > 200);
    expect(long).toMatchObject([{ name: 'redis' }]);
  });

  test('under enforce: false everything runs, and the events say what would not have', async () => {
    const events = recordEvents();
    const gate = bulkhead({ name: 'trial', max: 1 });
    const origin = await service({ limitMs: 400, enforce: false }, async () => {
      await gate.run(() => sleep(450));
      return gate.run(() => 'ok');
    });
    expect(await (await fetch(origin)).text()).toBe('ok');
    expect(events.filter(({ service }) => service === 'trial')).toMatchObject([
      { type: 'call.expired', limit: 'local', limitMs: 400, enforced: false },
      { type: 'call.refused', limit: 'local', grantedMs: 0, enforced: false },
    ]);
  });

  test.each<[string, (gate: Bulkhead) => Promise<unknown>, string[]]>([
    ['is in time', (gate) => gate.run(() => {}), []],
    [
      'follows a write, within the grace',
      async (gate) => {
        markWrite();
        await gate.run(() => sleep(550));
        await gate.run(() => {});
      },
      [],
    ],
    ['is left running after the reply', async (gate) => void gate.run(() => sleep(550)), []],
    [
      'waits past the deadline',
      (gate) => (withoutDeadline(() => void gate.run(() => sleep(550))), gate.run(() => {})),
      ['call.refused'],
    ],
  ])('under enforce: false, the events are right for a job that %s', async (_, work, types) => {
    const events = recordEvents();
    const gate = bulkhead({ name: 'preview', max: 1 });
    const options = { limitMs: 500, enforce: false };
    const origin = await service(options, () => work(gate).then(() => 'ok'));
    expect(await (await fetch(origin, { method: 'POST' })).text()).toBe('ok');
    await until(() => gauge('preview').running === 0);
    const published = events.filter(({ service }) => service === 'preview');
    expect(published.map(({ type }) => type)).toEqual(types);
  });

  test('under enforce: false, a step’s limit does not get a job shed', async () => {
    const gate = bulkhead({ name: 'unshed', max: 1 });
    const events = recordEvents();
    const job = () => withDeadline(200, () => gate.run(() => 'ok'));
    const origin = await service({ limitMs: 5000, enforce: false }, job);
    await overload(gate);
    events.length = 0;
    const reply = fetch(origin);
    await until(() => (nudge(gate), events.length > 0));
    await reply;
    expect(events[0]).toMatchObject({ type: 'call.refused', limit: 'step', enforced: true });
  });
});
