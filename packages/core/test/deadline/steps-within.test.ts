// A `withDeadline` step within a request, or within other steps.

import { getMaxListeners, once } from 'node:events';
import { inspect } from 'node:util';
import { bulkhead, type Deadline, isCallerGone, markWrite, retry, withDeadline } from '../../src';
import { deadline as served } from '../../src/http';
import { backend, client } from '../support/backend';
import { LONG_MS, runOut, setLimit } from '../support/frameworks';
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
import { skippableClock } from '../support/skippable-clock';
import { begin, visit } from '../support/visitors';
import { busyBulkhead, inRequest } from '../support/work';

describe('a step in a request', () => {
  test('has no more time than the request', async () => {
    const leftMs = await inRequest(() => withDeadline(2 * LONG_MS, (step) => step.remainingMs()));
    expect(leftMs).toBeLessThan(LONG_MS);
  });

  test("names the request's limit when that has passed on a blocked loop", async () => {
    const work = jest.fn();
    const reasons: unknown[] = [];
    await inRequest((visit) =>
      withDeadline(LONG_MS, (step) => {
        setLimit(visit, 1);
        block(2);
        reasons.push(step.signal.reason, failureOf(withDeadline(LONG_MS, work)));
        return never();
      }).catch(() => {}),
    );
    const local = { limit: 'local', limitMs: 1 };
    expect(await Promise.all(reasons)).toMatchObject([local, local]);
    expect(work).not.toHaveBeenCalled();
  });

  test.each([
    ['request', 10_000, { limit: 'local', limitMs: 5000 }],
    ['step', 2000, { limit: 'step', limitMs: 2000 }],
  ])("refuses a job with the %s's limit, if that passed first", async (_name, stepMs, limit) => {
    const skip = skippableClock();
    const { mailer } = busyBulkhead();
    let refusal;
    const step = () => (skip(20_000), (refusal = failureOf(mailer.run(never))));
    await inRequest(() => withDeadline(stepMs, step).catch(() => {}), { limitMs: 5000 });
    expect(await refusal).toMatchObject(limit);
  });

  test.each([
    ['local', 1, LONG_MS],
    ['step', LONG_MS, 50],
  ])('reports the %s limit for a job that it ends', async (limit, limitMs, stepMs) => {
    const events = recordEvents();
    const { mailer } = busyBulkhead();
    await inRequest((visit) => {
      const work = () => Promise.all([mailer.run(never), setLimit(visit, limitMs)]);
      return failureOf(withDeadline(stepMs, work));
    });
    const refusals = () => events.filter(({ type }) => type === 'call.refused');
    await until(() => refusals().length);
    expect(refusals()).toMatchObject([{ service: 'mailer', limit }]);
  });

  test("reports its own limit for work that it ends within a write's grace", async () => {
    const events = recordEvents();
    const skip = skippableClock();
    const { mailer } = busyBulkhead();
    const { url, seen } = await backend();
    const work = async () => {
      const pending = Promise.allSettled([mailer.run(never), client.get(`${url}?ms=never`)]);
      await until(() => seen.length);
      skip(20_000);
      return pending;
    };
    const handler = async (visit) => {
      markWrite();
      await runOut(visit);
      await withDeadline(20_000, work).catch(() => {});
    };
    await inRequest(handler, { graceMs: LONG_MS });
    const ofWork = () => events.filter(({ type }) => type.startsWith('call.'));
    await until(() => ofWork().length === 2);
    expect(ofWork()).toMatchObject([{ limit: 'step' }, { limit: 'step' }]);
  });

  test("that its request has stopped reports the request's limit after the handler's end", async () => {
    const events = recordEvents();
    let refusal;
    await inRequest(async (visit) => {
      const work = async () => {
        await runOut(visit);
        await until(() => visit.res.writableEnded);
        refusal = await failureOf(bulkhead({ name: 'mailer' }).run(never));
      };
      await failureOf(withDeadline(LONG_MS, work));
    });
    await until(() => refusal);
    const event = events.find(({ type }) => type === 'call.refused');
    expect([refusal.limit, event.limit]).toEqual(['local', 'local']);
  });

  test.each([
    ['its signal', () => {}, { message: 'shutting down' }],
    ['the request, once that has run out too', runOut, { limit: 'local' }],
  ])('that its signal has ended refuses a job in the name of %s', async (_name, pause, error) => {
    const controller = new AbortController();
    let refusal!: Promise<Error>;
    await inRequest(async (visit) => {
      const askLate = async () => {
        controller.abort(new Error('shutting down'));
        await pause(visit);
        return failureOf(bulkhead({ name: 'mailer' }).run(never));
      };
      const { signal } = controller;
      await failureOf(withDeadline(2 * LONG_MS, () => (refusal = askLate()), { signal }));
      await refusal;
    });
    expect(await refusal).toMatchObject(error);
  });

  test('is no call: it has no event when it is refused, and no time in `spent`', async () => {
    const events = recordEvents();
    await inRequest(async (visit) => {
      await withDeadline(LONG_MS, () => sleep(5));
      await runOut(visit);
      await failureOf(withDeadline(LONG_MS, never));
    });
    const { spent } = events.find(({ type }) => type === 'request.expired');
    expect(spent.filter(({ name }) => name !== 'queue')).toEqual([]);
    expect(events.filter(({ type }) => type.startsWith('call.'))).toEqual([]);
  });

  test("is logged without the request's headers", async () => {
    const show = (step: Deadline) => inspect(step, { depth: Infinity });
    const shown = await inRequest(() => withDeadline(LONG_MS, show));
    expect(shown).toMatch(
      /^{\s+remainingMs: [\d.]+,\s+expired: false,\s+signal: { aborted: false }\s+}$/,
    );
  });

  test("is told with the request's reason, even if it reads its signal late", async () => {
    let step!: Deadline;
    const listener = served({ limitMs: LONG_MS }, () => {
      return withDeadline(2 * LONG_MS, (given) => ((step = given), never()));
    });
    const { req } = begin(await serve(listener));
    await until(() => step);
    req.destroy();
    await until(() => step.expired);
    expect(isCallerGone(step.signal.reason)).toBe(true);
  });

  test("keeps its own limit within a write's grace", async () => {
    const failure = await inRequest(async (visit) => {
      markWrite();
      await runOut(visit);
      return failureOf(withDeadline(10, never));
    });
    expect(failure).toMatchObject({ limit: 'step', limitMs: 10 });
  });

  test('that is left running after the reply is not told at the deadline', async () => {
    let outcome;
    const listener = served({ limitMs: LONG_MS }, (req, res) => {
      outcome = withDeadline(LONG_MS, async (step) => {
        await sleep(30);
        return withDeadline(LONG_MS, () => step.expired);
      });
      setLimit({ req, res }, 1);
      res.end();
    });
    expect((await visit(await serve(listener))).status).toBe(200);
    expect(await outcome).toBe(false);
  });

  test("that is left running by a failure outlasts the request's other work", async () => {
    const { mailer } = busyBulkhead();
    let outcome;
    const listener = served({ limitMs: LONG_MS, graceMs: 10 }, (req, res) => {
      const stopped = failureOf(mailer.run(never));
      outcome = withDeadline(LONG_MS, () => stopped.then(() => sleep(5)).then(() => 'done'));
      setLimit({ req, res }, 1);
      res.writeHead(500).end();
    });
    expect((await visit(await serve(listener))).status).toBe(500);
    expect(await outcome).toBe('done');
  });

  test.each([new Error('shutting down'), 'a string', null])(
    'is ended by a signal with the reason %s',
    async (reason) => {
      const controller = new AbortController();
      let within!: AbortSignal;
      const failure = await inRequest(() => {
        const work = ({ signal }: Deadline) => ((within = signal), never());
        const step = withDeadline(LONG_MS, work, { signal: controller.signal });
        controller.abort(reason);
        return failureOf(step);
      });
      expect(failure).toBe(reason);
      if (reason instanceof Error) expect(within.reason).toBe(reason);
      else expect(within.reason).toMatchObject({ name: 'DeadlineExceededError', cause: reason });
    },
  );
});

describe('a step whose limit ends a call', () => {
  const call = () => retry(never, { service: 'orders', retryOn: () => false });
  const inJob = (work: (step: Deadline) => unknown) =>
    withDeadline(LONG_MS, () => withDeadline(100, work));

  beforeEach(() => void jest.useFakeTimers());
  afterEach(() => jest.useRealTimers());

  test('has the rest of its work stopped, though it returns a fallback', async () => {
    const { mailer } = busyBulkhead();
    let job, signal;
    const outcome = inJob((step) => {
      [job, signal] = [failureOf(mailer.run(never)), step.signal];
      return call().catch(() => 'fallback');
    });
    await jest.advanceTimersByTimeAsync(100);
    expect([await outcome, signal.aborted]).toEqual(['fallback', true]);
    expect(await job).toMatchObject({ limit: 'step', limitMs: 100 });
  });

  test.each([100, 1000])('rejects if it goes on, and the clock moves by %d ms', async (ms) => {
    const failure = failureOf(inJob(() => Promise.allSettled([call(), sleep(500)])));
    jest.advanceTimersByTime(ms);
    expect(await failure).toMatchObject({ limit: 'step', limitMs: 100 });
  });
});

describe('a step that its signal has ended', () => {
  test("stops its work with a copy of the signal's reason", async () => {
    const reason = Object.assign(new RangeError('shutting down'), { code: 'ESHUTDOWN' });
    const controller = new AbortController();
    const { mailer } = busyBulkhead();
    let job;
    const work = () => (job = failureOf(mailer.run(never)));
    const step = withDeadline(LONG_MS, work, { signal: controller.signal });
    controller.abort(reason);
    expect(await failureOf(step)).toBe(reason);
    expect(await job).toMatchObject({ name: 'RangeError', code: 'ESHUTDOWN', cause: reason });
  });

  test('fails its jobs in the order in which they were asked for', async () => {
    const controller = new AbortController();
    const reports = bulkhead({ name: 'reports' });
    const failed: string[] = [];
    const ask = (name: string) => reports.run(never).catch(() => failed.push(name));
    const work = async () => {
      const first = reports.run(() => sleep(1));
      void ask('second');
      await first;
      void ask('third');
      controller.abort();
    };
    await failureOf(withDeadline(LONG_MS, work, { signal: controller.signal }));
    await until(() => failed.length === 2);
    expect(failed).toEqual(['second', 'third']);
  });

  test('refuses what its function goes on to ask for', async () => {
    const controller = new AbortController();
    const job = jest.fn();
    let refusal;
    const step = withDeadline(
      LONG_MS,
      async ({ signal }) => {
        await once(signal, 'abort');
        await (refusal = failureOf(bulkhead({ name: 'mailer' }).run(job)));
      },
      { signal: controller.signal },
    );
    controller.abort(new Error('shutting down'));
    await failureOf(step);
    await until(() => refusal);
    expect([(await refusal).message, job.mock.calls]).toEqual(['shutting down', []]);
  });
});

describe('what a finished step has left waiting', () => {
  test('is stopped with the step around it', async () => {
    const { mailer } = busyBulkhead();
    const controller = new AbortController();
    let left!: Promise<Error>;
    const job = async () => {
      await withDeadline(LONG_MS, () => void (left = failureOf(mailer.run(never))));
      controller.abort(new Error('shutting down'));
      return never();
    };
    await failureOf(withDeadline(LONG_MS, job, { signal: controller.signal }));
    expect((await left).message).toBe('shutting down');
  });

  test('is held to the earliest limit that is still running', async () => {
    jest.useFakeTimers();
    afterTest(() => jest.useRealTimers());
    let left!: Deadline;
    const leave = () => void withDeadline(9000, (step) => ((left = step), sleep(1)));
    const leftMs = await withDeadline(5000, () =>
      withDeadline(1000, () => withDeadline(10, leave).then(() => left.remainingMs())),
    );
    expect([leftMs, left.remainingMs()]).toEqual([1000, 9000]);
    await jest.advanceTimersByTimeAsync(1);
  });
});

describe('outside a request, a call leaves the margin', () => {
  const marginMs = 20_000;
  async function secondsSent(around: (call: () => Promise<unknown>) => Promise<unknown>) {
    const { url, seen } = await backend();
    await around(() => client.get(url, { deadline: { marginMs } }));
    return Math.ceil(Number(seen[0].headers['x-timeout-ms']) / 10_000) * 10;
  }

  test('to the outermost step, and not to one within it', async () => {
    const around = (call) => withDeadline(60_000, () => withDeadline(50_000, call));
    expect(await secondsSent(around)).toBe(40);
    expect(await secondsSent((call) => withDeadline(90_000, () => around(call)))).toBe(50);
  });

  test('to a step, and not to an attempt of retry() around it', async () => {
    const options = { service: 'orders', attemptTimeoutMs: 90_000, retryOn: () => false };
    expect(await secondsSent((call) => retry(() => withDeadline(60_000, call), options))).toBe(40);
  });
});

test('a signal takes many listeners without a warning', async () => {
  await withDeadline(LONG_MS, ({ signal }) => {
    expect(getMaxListeners(signal)).toBe(Infinity);
  });
});

test('a limit that is a string is refused', async () => {
  await expect(withDeadline('100' as any, never)).rejects.toThrow(
    /withDeadline\(\).*ms must be a number of milliseconds/,
  );
});
