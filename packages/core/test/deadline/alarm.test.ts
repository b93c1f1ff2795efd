import fc from 'fast-check';
import { Alarm } from '../../src/deadline/alarm';
import { Heap } from '../../src/deadline/heap';

afterEach(() => jest.useRealTimers());

test('every alarm that is not cancelled rings once, at its moment', () => {
  const step = fc.record({
    waitMs: fc.nat(20),
    inMs: fc.integer({ min: 1, max: 200 }),
    cancel: fc.nat(80),
  });
  const property = fc.property(fc.array(step, { maxLength: 60, size: 'max' }), (steps) => {
    jest.useFakeTimers();
    const made: { alarm: Alarm; expected: number[]; rang: number[] }[] = [];
    for (const { waitMs, inMs, cancel } of steps) {
      const rang: number[] = [];
      const sleeper = { onAlarm: () => void rang.push(performance.now()) };
      const alarm = new Alarm(sleeper, performance.now() + inMs);
      made.push({ alarm, expected: [alarm.at], rang });
      jest.advanceTimersByTime(waitMs);
      const victim = made[cancel];
      victim?.alarm.cancel();
      if (victim && victim.alarm.at > performance.now()) victim.expected = [];
    }
    jest.advanceTimersByTime(200);
    expect(made.map(({ rang }) => rang)).toEqual(made.map(({ expected }) => expected));
    expect(jest.getTimerCount()).toBe(0);
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test('100,000 pending alarms share one timer', () => {
  const setTimer = jest.spyOn(globalThis, 'setTimeout');
  const at = performance.now() + 60_000;
  const alarms = Array.from({ length: 100_000 }, (_, i) => new Alarm({ onAlarm() {} }, at + i));
  alarms.forEach((alarm) => alarm.cancel());
  expect(setTimer).toHaveBeenCalledTimes(1);
  setTimer.mockRestore();
});

test('a deadline costs about as much beside 100,000 others as beside 100', () => {
  function readsPerDeadline(pending: number) {
    let reads = 0;
    class Entry {
      index = -1;
      constructor(private readonly moment: number) {}
      get at() {
        return (reads++, this.moment);
      }
    }
    const heap = new Heap<Entry>();
    const scattered = (i: number) => new Entry((i * 0.618034) % 1);
    for (let i = 0; i < pending; i++) heap.add(scattered(i));
    reads = 0;
    for (let i = 0; i < 1000; i++) {
      const entry = scattered(pending + i);
      heap.add(entry);
      heap.remove(entry);
    }
    return reads / 1000;
  }
  expect(readsPerDeadline(100_000)).toBeLessThan(2 * readsPerDeadline(100));
});

test('the process stays up for just as long as some alarm asks it to', () => {
  const step = fc.record({ inMs: fc.nat(1000), keepsAlive: fc.boolean(), cancel: fc.nat(8) });
  const property = fc.property(fc.array(step, { maxLength: 12 }), (steps) => {
    const setTimer = jest.spyOn(globalThis, 'setTimeout');
    const pending: Alarm[] = [];
    const expectRef = () =>
      expect(setTimer.mock.results.at(-1)!.value.hasRef()).toBe(
        pending.some((alarm) => alarm.keepsAlive),
      );
    try {
      for (const { inMs, keepsAlive, cancel } of steps) {
        pending.push(new Alarm({ onAlarm() {} }, performance.now() + 60_000 + inMs, keepsAlive));
        expectRef();
        pending.splice(cancel, 1)[0]?.cancel();
        expectRef();
      }
    } finally {
      for (const alarm of pending) alarm.cancel();
      setTimer.mockRestore();
    }
  });
  fc.assert(property, { seed: 1 });
});

test('the heap gives its entries in order, whichever have been taken from its middle', () => {
  const entry = fc.record({ at: fc.nat(30), leaves: fc.boolean() });
  const property = fc.property(fc.array(entry, { maxLength: 100, size: 'max' }), (given) => {
    const entries = given.map((one, order) => ({ ...one, order, index: -1 }));
    const heap = new Heap<(typeof entries)[number]>();
    for (const one of entries) heap.add(one);
    for (const one of entries) if (one.leaves) heap.remove(one);
    const drained: number[] = [];
    for (let first; (first = heap.first); heap.remove(first)) drained.push(first.order);
    const staying = entries.filter(({ leaves }) => !leaves).sort((a, b) => a.at - b.at);
    expect(drained).toEqual(staying.map(({ order }) => order));
  });
  fc.assert(property, { seed: 1 });
});
