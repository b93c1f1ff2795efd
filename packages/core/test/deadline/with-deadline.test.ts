import { getEventListeners, once } from 'node:events';
import {
  currentDeadline,
  Deadline,
  DeadlineExceededError,
  isCallerGone,
  isDeadlineExceeded,
  withDeadline,
  withoutDeadline,
} from '../../src';
import { deadline as served } from '../../src/http';
import { afterTest, block, failureOf, never, serve, sleep } from '../support/servers';

describe('withDeadline', () => {
  beforeEach(() => jest.useFakeTimers());
  afterEach(() => jest.useRealTimers());

  test('rejects at expiry, whether or not the work heeds the signal', async () => {
    let deadline!: Deadline;
    const failure = failureOf(withDeadline(100, (given) => ((deadline = given), never())));
    const { signal } = deadline;
    jest.advanceTimersByTime(99);
    expect([deadline.remainingMs(), deadline.expired, signal.aborted]).toEqual([1, false, false]);
    jest.advanceTimersByTime(50);
    expect([deadline.remainingMs(), deadline.expired]).toEqual([0, true]);
    expect(await failure).toBe(signal.reason);
    expect(signal.reason).toMatchObject({ status: 504, limit: 'step', limitMs: 100 });
    expect(() => deadline.throwIfExpired()).toThrow("withDeadline's limit of 100 ms");
  });

  test('passes what a finished step left running to the deadline around it', async () => {
    let left!: Promise<unknown>;
    let inner!: Deadline;
    const outer = failureOf(
      withDeadline(100, async () => {
        await withDeadline(50, () => {
          left = failureOf(withDeadline(5000, (given) => ((inner = given), never())));
        });
        await never();
      }),
    );
    await jest.advanceTimersByTimeAsync(60);
    expect(inner.remainingMs()).toBe(40);
    await jest.advanceTimersByTimeAsync(40);
    expect(await left).toBe(await outer);
    expect(jest.getTimerCount()).toBe(0);
  });

  test('never aborts after success, and leaves no timer or ambient deadline', async () => {
    let later;
    const deadline = await withDeadline(100, (given) => {
      expect(currentDeadline()).toBe(given);
      later = Promise.resolve()
        .then(() => undefined)
        .then(() => undefined)
        .then(currentDeadline);
      return given;
    });
    expect(jest.getTimerCount()).toBe(0);
    jest.advanceTimersByTime(200);
    expect(deadline).toBeInstanceOf(Deadline);
    expect([deadline.signal.aborted, await later]).toEqual([false, undefined]);
  });

  test('only shortens the ambient deadline, and fails with its reason', async () => {
    let inner;
    const outer = withDeadline(100, async () => {
      expect(await withDeadline(30, (step) => step.remainingMs())).toBe(30);
      inner = failureOf(
        withDeadline(500, (step) => (expect(step.remainingMs()).toBe(100), never())),
      );
      return never();
    });
    const failure = failureOf(outer);
    await jest.advanceTimersByTimeAsync(100);
    expect(await inner).toBe(await failure);
  });

  test.each([0, -5])('does not start the work with %d ms', async (ms) => {
    const work = jest.fn();
    await expect(withDeadline(ms, work)).rejects.toThrow(DeadlineExceededError);
    expect(work).not.toHaveBeenCalled();
  });

  test('passes on what the work throws, and rejects bad arguments', async () => {
    await expect(withDeadline(10, () => JSON.parse('{'))).rejects.toThrow('JSON');
    await expect(withDeadline(NaN, never)).rejects.toThrow(/ms must be .* got NaN/);
    await expect(withDeadline(10, 'work' as any)).rejects.toThrow(/fn must be a function/);
    expect(jest.getTimerCount()).toBe(0);
  });

  test('holds a limit that no timer can', async () => {
    const failed = jest.fn();
    withDeadline(2 ** 32, never).catch(failed);
    await jest.advanceTimersByTimeAsync(2 ** 32 - 1);
    expect(failed).not.toHaveBeenCalled();
    await jest.advanceTimersByTimeAsync(1);
    expect(failed).toHaveBeenCalled();
  });

  test('still expires after a test has cleared all timers', async () => {
    withDeadline(10, never).catch(() => {});
    jest.clearAllTimers();
    const failure = failureOf(withDeadline(100, never));
    await jest.advanceTimersByTimeAsync(100);
    expect(isDeadlineExceeded(await failure)).toBe(true);
  });

  test('lets work in withoutDeadline, and abort listeners, run detached', async () => {
    const seen: unknown[] = [];
    const failure = failureOf(
      withDeadline(10, async ({ signal }) => {
        signal.onabort = () => seen.push(currentDeadline());
        seen.push(await withoutDeadline(() => Promise.resolve().then(currentDeadline)));
        return never();
      }),
    );
    await jest.advanceTimersByTimeAsync(10);
    await failure;
    expect(seen).toEqual([undefined, undefined]);
  });
});

test('a deadline reads the clock when no timer can fire', async () => {
  await withDeadline(10, (deadline) => {
    block(15);
    expect([deadline.expired, deadline.signal.aborted]).toEqual([true, true]);
  });
});

test('deadlines that come due together expire in order, with promises settled between', async () => {
  const outer = withDeadline(40, () => withDeadline(20, never).catch(() => 'fallback'));
  await sleep(1);
  block(50);
  expect(await outer).toBe('fallback');
});

test('steps nested 10,000 deep all end with the outermost', async () => {
  const outermost = new AbortController();
  let innermost!: Deadline;
  const page = (left: number): Promise<never> =>
    withDeadline(60_000, async (deadline) => {
      await null;
      if (left > 0) return page(left - 1);
      innermost = deadline;
      outermost.abort(new DeadlineExceededError());
      return never();
    });
  const failure = await failureOf(
    withDeadline(60_000, () => page(10_000), { signal: outermost.signal }),
  );
  expect([isDeadlineExceeded(failure), innermost.expired]).toEqual([true, true]);
  expect(await failureOf(withDeadline(20, () => page(10_000)))).toMatchObject({ limitMs: 20 });
});

test('a function that stalls past its deadline stays refused, and is let go when it ends', async () => {
  jest.useFakeTimers({ doNotFake: ['setImmediate'] });
  afterTest(() => jest.useRealTimers());
  const work = jest.fn();
  let refusal, afterwards;
  const stalling = withDeadline(100, async () => {
    await sleep(60_000);
    refusal = await failureOf(withDeadline(100, work));
    afterwards = sleep(1).then(() => withDeadline(100, () => 'free'));
  });
  stalling.catch(() => {});
  await jest.advanceTimersByTimeAsync(60_000);
  while (!afterwards) await new Promise(setImmediate);
  await jest.advanceTimersByTimeAsync(1);
  expect([isDeadlineExceeded(refusal), work.mock.calls]).toEqual([true, []]);
  expect(await afterwards).toBe('free');
});

test('a step that begins after the caller has hung up is told so from the start', async () => {
  const caller = new AbortController();
  let resolve!: (reason: unknown) => void;
  const reason = new Promise((given) => (resolve = given));
  const origin = await serve(
    served({ limitMs: 60_000 }, async () => {
      caller.abort();
      await once(currentDeadline()!.signal, 'abort');
      resolve(withDeadline(60_000, ({ signal }) => signal.reason));
    }),
  );
  fetch(origin, { signal: caller.signal }).catch(() => {});
  expect(isCallerGone(await reason)).toBe(true);
});

describe('a signal', () => {
  test.each([new Error('shutting down'), 'a string'])(
    'ends the step with its reason: %s',
    async (reason) => {
      const controller = new AbortController();
      let inner!: Deadline;
      const nested = () => withDeadline(5000, (given) => ((inner = given), never()));
      const failure = failureOf(withDeadline(5000, nested, { signal: controller.signal }));
      controller.abort(reason);
      expect([await failure, inner.signal.aborted]).toEqual([reason, true]);
      expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
    },
  );

  test('that has aborted keeps the work from starting, and one that has not is let go', async () => {
    const work = jest.fn();
    await expect(withDeadline(100, work, { signal: AbortSignal.abort(7) })).rejects.toBe(7);
    expect(work).not.toHaveBeenCalled();
    const { signal } = new AbortController();
    await withDeadline(100, work, { signal });
    expect(getEventListeners(signal, 'abort')).toEqual([]);
    await expect(withDeadline(100, work, { signal: 1 as any })).rejects.toThrow('an AbortSignal');
  });
});
