import type { Scope } from '../../src/deadline/scope';
import type { Claim } from '../../src/deadline/task';
import { MAX_WAITING, Slots } from '../../src/queue/slots';

const endingAt = (at: number) => ({ isInert: () => false, stepEndsAt: () => at }) as Scope;
const claimant = { onTurn() {}, onShed() {} };

test('a full queue refuses one for each that joins, and empties without recursion', () => {
  const slots = new Slots('bulkhead', 'full', 1);
  const scope = endingAt(performance.now() + 600_000);
  const first = slots.take(scope)!;
  let shed = 0;
  const onShed = () => void shed++;
  for (let i = 0; i < MAX_WAITING + 3; i++) {
    const claim: Claim = slots.enqueue(scope, { onTurn: () => claim.release(), onShed });
  }
  first.release();
  expect([shed, slots.waiting, slots.running]).toEqual([3, 0, 0]);
});

test('a slot is freed once, however often it is released', () => {
  const slots = new Slots('bulkhead', 'twice', 1);
  const taken = slots.take(undefined)!;
  const waits = [1, 2, 3].map(() => slots.enqueue(undefined, claimant));
  for (const claim of [taken, taken, waits[0]!, waits[0]!]) claim.release();
  expect([slots.waiting, slots.running]).toEqual([1, 1]);
});

describe('between two runs of losses', () => {
  beforeEach(() => jest.useFakeTimers());
  afterEach(() => jest.useRealTimers());

  /** Five waiters are passed over, and leave at their deadline. */
  function lose(slots: Slots, fallbackMarginMs = 0) {
    const scope = () => endingAt(performance.now() + 10 + fallbackMarginMs);
    const taken = slots.take(undefined)!;
    const waits = Array.from({ length: 6 }, () =>
      slots.enqueue(scope(), { ...claimant, fallbackMarginMs }),
    );
    taken.release();
    jest.advanceTimersByTime(10);
    for (const wait of waits.reverse()) wait.release();
  }

  function isOverloadedAround(between: (slots: Slots) => void) {
    const slots = new Slots('bulkhead', 'losing', 1);
    lose(slots);
    between(slots);
    lose(slots);
    return slots.overloaded;
  }

  const thirty = <T>(fn: () => T) => Array.from({ length: 30 }, fn);

  test('work that needed no wait counts against overload', () => {
    expect(isOverloadedAround((slots) => thirty(() => slots.take(undefined)!.release()))).toBe(
      false,
    );
  });

  test('so does work that was served after a wait', () => {
    const serve = (slots: Slots) => {
      const claims = [slots.take(undefined)!, ...thirty(() => slots.enqueue(undefined, claimant))];
      for (const claim of claims) claim.release();
    };
    expect(isOverloadedAround(serve)).toBe(false);
  });

  test('a waiter that is cancelled at its margin counts as lost', () => {
    const slots = new Slots('bulkhead', 'margin', 1);
    lose(slots, 25);
    lose(slots, 25);
    expect(slots.overloaded).toBe(true);
  });

  test('waiters who left do not', () => {
    const leave = (slots: Slots) => thirty(() => slots.enqueue(undefined, claimant).release());
    expect(isOverloadedAround(leave)).toBe(true);
  });
});
