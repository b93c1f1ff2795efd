import { Pacer } from '../../src/admission/pacer';
import { Slicer } from '../../src/admission/slicer';

/** A pacer after one turn, in which requests resumed and ended with these gaps between them. */
function afterTurn(gapsMs: number[], waiting: number) {
  const pacer = new Pacer();
  let time = 0;
  for (const gapMs of gapsMs) {
    pacer.onEnded((time += gapMs));
    pacer.onResumed(0);
  }
  pacer.onSlice(time, waiting);
  return { pacer, time };
}

const TEN_REQUESTS = Array(10).fill(5);

describe('pacing', () => {
  test.each([
    ['begins when far more came in during a long turn than it served', TEN_REQUESTS, 30, true],
    ['does not begin when about as many came in', TEN_REQUESTS, 12, false],
    ['does not begin for one long gap, which may be a job', [80, 0.1, 0.1], 30, false],
  ])('%s', (_name, gapsMs, waiting, pacing) => {
    expect(afterTurn(gapsMs, waiting).pacer.pacing).toBe(pacing);
  });

  test('starts a little more than one request for each that the loop can finish', () => {
    const { pacer, time } = afterTurn(TEN_REQUESTS, 30);
    pacer.onStarted(time);
    expect(pacer.waitMs(time)).toBeCloseTo(5 / 1.05);
  });

  test('does not take a pause of the process for the cost of a request', () => {
    const { pacer, time } = afterTurn([...TEN_REQUESTS, 5000], 1000);
    pacer.onStarted(time);
    expect(pacer.waitMs(time)).toBeLessThan(20);
  });

  test('does not take work from before the loop last idled for the cost of a request', () => {
    const pacer = new Pacer();
    pacer.onIdle(1000, 1);
    for (const time of [1010, 1020, 1030, 1040]) {
      pacer.onEnded(time);
      pacer.onResumed(0);
    }
    pacer.onSlice(1040, 30);
    pacer.onStarted(1040);
    expect(pacer.waitMs(1040)).toBeCloseTo(10 / 1.05);
  });

  test.each([
    ['ends if braking never lets the loop idle', false],
    ['goes on if braking lets the loop idle', true],
  ])('%s', (_name, idles) => {
    const { pacer, time } = afterTurn(TEN_REQUESTS, 30);
    pacer.onResumed(1);
    for (let started = 0; started < 200; started++) {
      pacer.onStarted(time);
      if (idles) pacer.onIdle(time, 1);
    }
    pacer.onSlice(time, 30);
    expect(pacer.pacing).toBe(idles);
  });

  test('ends once nobody is waiting, and starts have been going unused', () => {
    const { pacer, time } = afterTurn(TEN_REQUESTS, 30);
    pacer.onSlice(time + 10, 0);
    pacer.onSlice(time + 100, 1);
    expect(pacer.pacing).toBe(true);
    pacer.onSlice(time + 100, 0);
    expect(pacer.pacing).toBe(false);
  });
});

describe('a slice', () => {
  test.each([
    [0.1, 20, 20],
    [10, 90, 40],
    [3000, 500, 100],
  ])('after %f ms of other work lasts %i ms, or %i under overload', (otherMs, ...slicesMs) => {
    expect([false, true].map((is) => new Slicer().onTurn(otherMs, is, 5000))).toEqual(slicesMs);
  });

  test('leaves half of their time to the requests that it starts, for their I/O', () => {
    expect(new Slicer().onTurn(60, false, 300)).toBe(150);
  });

  test('does not grow with the work of requests that end during its wait', () => {
    const slicer = new Slicer();
    for (let time = 0; time < 80; time += 4) slicer.onActivity(time);
    expect(slicer.onTurn(80, true, 5000)).toBe(20);
  });

  test('waits for a connection that was accepted in a turn in which none was read', () => {
    const slicer = new Slicer();
    slicer.onNewConnection();
    expect([1, 2, 3].map((time) => slicer.onTurn(time, true, 5000) > 0)).toEqual([
      false,
      false,
      true,
    ]);
  });

  test('lasts as long as it was put off for', () => {
    const slicer = new Slicer();
    const slices = Array.from(
      { length: 41 },
      (_, time) => (slicer.onNewConnection(), slicer.onTurn(time, true, 5000)),
    );
    expect(slices.at(-1)).toBe(40);
  });

  test('is put off by new connections, but not for ever', () => {
    const slicer = new Slicer();
    const turns = [0, 20, 39, 41].map(
      (time) => (slicer.onNewConnection(), slicer.onTurn(time, true, 5000) > 0),
    );
    expect(turns).toEqual([false, false, false, true]);
  });
});
