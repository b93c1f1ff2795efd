import {
  currentDeadline,
  DeadlineExceededError,
  retry,
  RetryBudget,
  withDeadline,
} from '../../src';
import { failureOf, never, recordEvents } from '../support/servers';
import { outline } from './peers';

const busy = new Error('busy');
const options = (more = {}) => ({
  service: 'queue',
  retryOn: () => true,
  budget: new RetryBudget(),
  ...more,
});

beforeEach(() => void jest.useFakeTimers());
afterEach(() => {
  const timers = jest.getTimerCount();
  jest.useRealTimers();
  jest.restoreAllMocks();
  expect(timers).toBe(0);
});

async function settled<Result>(promise: Promise<Result>) {
  await jest.runAllTimersAsync();
  return promise;
}

it('backs off exponentially, and rejects with the last error', async () => {
  jest.spyOn(Math, 'random').mockReturnValue(0.8);
  const events = recordEvents();
  const startedAt = performance.now();
  const times: number[] = [];
  const fn = () => {
    times.push(performance.now() - startedAt);
    throw busy;
  };
  expect(await settled(failureOf(retry(fn, options())))).toBe(busy);
  expect(times).toEqual([0, 20, 60]);
  expect(outline(events)).toEqual(['retry.sent', 'retry.sent', 'retry.refused attempts']);
});

it('stops at an error that retryOn declines', async () => {
  const fn = jest.fn().mockRejectedValue(busy);
  expect(await failureOf(retry(fn, options({ retryOn: ({ error }: any) => error !== busy })))).toBe(
    busy,
  );
  expect(fn).toHaveBeenCalledTimes(1);
});

it.each([{ attemptTimeoutMs: 100 }, { hedgeAfterMs: 100 }])(
  'replaces a hung attempt under %j',
  async (more) => {
    const signals: AbortSignal[] = [];
    const call = retry(
      ({ signal, attempt }) => (signals.push(signal), attempt > 1 ? attempt : never()),
      options(more),
    );
    expect(await settled(call)).toBe(2);
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, false]);
  },
);

it('awaits beforeRetry, and rejects with the first error if that takes all the time', async () => {
  const beforeRetry = jest.fn().mockResolvedValueOnce(undefined).mockReturnValue(never());
  const fn = jest.fn().mockRejectedValueOnce(busy).mockRejectedValue(new Error('later'));
  expect(await settled(failureOf(retry(fn, options({ beforeRetry, timeoutMs: 900 }))))).toBe(busy);
  expect(fn).toHaveBeenCalledTimes(2);
  expect(beforeRetry.mock.calls[0]).toMatchObject([{ attempt: 2, failure: { error: busy } }]);
});

it('gives up half a margin before the deadline', async () => {
  const call = withDeadline(1000, async (deadline) => [
    await failureOf(retry(never, options())),
    deadline.remainingMs(),
  ]);
  expect(await settled(call)).toEqual([expect.any(DeadlineExceededError), 25]);
});

it.each([
  [{}, 950],
  [{ attemptTimeoutMs: 40 }, 40],
])('gives an attempt its own deadline under %j', async (more, ms) => {
  const left = ({ timeoutMs }: any) => [currentDeadline()?.remainingMs(), timeoutMs];
  expect(await withDeadline(1000, () => retry(left, options(more)))).toEqual([ms, ms]);
});

it("takes another client's timer for its own, if that was given the attempt's time", async () => {
  const timed = () =>
    new Promise((_resolve, reject) =>
      setTimeout(reject, currentDeadline()!.remainingMs() - 1, busy),
    );
  const error = await settled(failureOf(withDeadline(1000, () => retry(timed, options()))));
  expect(error).toMatchObject({ limit: 'step', cause: busy });
});

it('has no limit of its own', async () => {
  const slow = () => new Promise((resolve) => setTimeout(resolve, 3_600_000, 'done'));
  expect(await settled(retry(slow, options()))).toBe('done');
});

it.each([
  ['an attempt', (abort: () => void) => ({ fn: () => (abort(), never()), more: {} })],
  [
    'retryOn',
    (abort: () => void) => ({
      fn: () => Promise.reject(busy),
      more: { retryOn: () => (abort(), true) },
    }),
  ],
])("rejects at once with the signal's reason if it aborts within %s", async (_name, make) => {
  const controller = new AbortController();
  const { fn, more } = make(() => controller.abort('enough'));
  expect(await failureOf(retry(fn, options({ signal: controller.signal, ...more })))).toBe(
    'enough',
  );
});

it.each([
  [{ service: undefined }, /service .* got undefined/],
  [{ retryOn: undefined }, /retryOn .* got undefined/],
  [{ signal: 1 }, /signal .* got 1/],
  [{ idempotent: true }, /idempotent .* got true/],
])('rejects the options %p', async (more, message) => {
  await expect(retry(never, options(more))).rejects.toThrow(message);
});
