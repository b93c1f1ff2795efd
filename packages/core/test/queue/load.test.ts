import { exponential, type Random, type Scene, simulate, type Traffic } from './simulation';

const LIMIT_MS = 1000;
const MEAN_MS = 40;
const SEEDS = [1, 2];

const about = (ms: number) => (random: Random) => ms * (0.97 + 0.06 * random());

const traffic = (more: Partial<Traffic>): Traffic => ({
  limitMs: LIMIT_MS,
  costMs: about(MEAN_MS),
  ...more,
});

type Shape = Partial<Scene & Traffic>;

/** The percentage of capacity that is served in time, from the tenth deadline to the fortieth. */
function percentServed(load: number, shape: Shape) {
  const { slots = 5, steps = 1, fanOut = 1, limitMs = LIMIT_MS } = shape;
  const capacity = (slots * 1000) / MEAN_MS / steps / fanOut;
  const scene = { ...shape, slots, durationMs: 41 * limitMs };
  const served = SEEDS.map((seed) => {
    const run = simulate({
      ...scene,
      seed,
      traffic: [traffic({ ...shape, perSecond: load * capacity })],
    });
    return run.served(10 * limitMs) - run.served(40 * limitMs);
  });
  return (100 * served.reduce((a, b) => a + b)) / SEEDS.length / (capacity * 0.03 * limitMs);
}

const SHAPES: [string, Shape][] = [
  ['one query', {}],
  ['four in a row', { steps: 4 }],
  ['three side by side', { fanOut: 3 }],
  ['ten side by side', { fanOut: 10 }],
  ['two rounds of three', { steps: 2, fanOut: 3 }],
  ['uneven costs', { costMs: (random) => exponential(random, MEAN_MS) }],
  ['three uneven ones', { fanOut: 3, costMs: (random) => exponential(random, MEAN_MS) }],
  ['one in ten far slower', { costMs: (random) => (random() < 0.9 ? 20 : 220) }],
  ['a short deadline', { limitMs: 120 }],
  ['one slot', { slots: 1 }],
];

describe.each([1.2, 3])('at %d times its capacity', (load) => {
  test('first come, first served answers next to nobody', () => {
    expect(percentServed(load, { bare: true })).toBeLessThan(5);
  });

  describe.each([
    ['pool', true],
    ['bulkhead', false],
  ])('a %s serves 95 in 100', (_, cancels) => {
    test.each(SHAPES)('with %s', (_, shape) => {
      expect(percentServed(load, { ...shape, cancels })).toBeGreaterThan(95);
    });
  });
});

describe.each([
  ['pool', true],
  ['bulkhead', false],
])('once the trouble is over, a %s loses nothing', (_, cancels) => {
  test.each([2010, 2500, 3500])('of bursts that fit, %d ms after one that did not', (afterMs) => {
    const bursts: Traffic['bursts'] = [
      [0, 65],
      [afterMs, 40],
      [afterMs + 2000, 40],
    ];
    const kind = traffic({ limitMs: 2000, costMs: about(200), bursts });
    const run = simulate({ slots: 5, cancels, traffic: [kind], durationMs: 0 });
    expect(run.lost()).toBeGreaterThan(10);
    expect([run.served(afterMs), run.lost(afterMs)]).toEqual([80, 0]);
  });

  test('of requests that need most of their time for 50 queries', () => {
    const wide = { fanOut: 50, costMs: about(150) };
    const steady = traffic({ ...wide, bursts: Array.from({ length: 20 }, (_, i) => [i * 900, 1]) });
    const burst = traffic({ ...wide, bursts: [[1850, 60]] });
    const run = simulate({ slots: 10, cancels, traffic: [steady, burst], durationMs: 0 });
    expect(run.lost(0, 1)).toBeGreaterThan(50);
    expect([run.served(3600), run.lost(3600)]).toEqual([16, 0]);
  });

  test('of a load that fits, and of a burst on top of it', () => {
    const steady = traffic({ perSecond: (time) => (time < 5000 ? 375 : 20) });
    const burst = traffic({ bursts: [[7000, 100]] });
    const run = simulate({ slots: 5, cancels, traffic: [steady, burst], durationMs: 10_000 });
    expect(run.lost()).toBeGreaterThan(1000);
    expect(run.lost(5000)).toBe(0);
  });

  test('of an API beside a long batch job', () => {
    const api = traffic({ limitMs: 400, perSecond: (time) => (time < 2000 ? 375 : 50) });
    const batch = traffic({ limitMs: 60_000, fanOut: 2000, bursts: [[0, 1]] });
    const run = simulate({ slots: 5, cancels, traffic: [api, batch], durationMs: 15_000 });
    expect([run.lost(4000), run.lost(0, 1)]).toEqual([0, 0]);
  });

  test('after the dependency has stood still for six deadlines', () => {
    const costMs = (_: Random, time: number) => (time < 6000 ? 6000 - time : 0) + MEAN_MS;
    const kind = traffic({ perSecond: 100, costMs });
    const run = simulate({ slots: 5, cancels, traffic: [kind], durationMs: 15_000 });
    expect(run.lost()).toBeGreaterThan(400);
    expect(run.lost(9000)).toBe(0);
  });
});

test('critical work is served beside a flood of low', () => {
  const kinds = [
    traffic({ perSecond: 40, priority: 'critical' }),
    traffic({ perSecond: 375, priority: 'low' }),
  ];
  const run = simulate({ slots: 5, traffic: kinds, durationMs: 9000 });
  expect(run.served(0, 0)).toBeGreaterThan(300);
  expect(run.lost(0, 0)).toBe(0);
});

test.each(SEEDS)('no patient request is lost beside an impatient caller (seed %d)', (seed) => {
  const costMs = (random: Random) => (random() < 0.9 ? 20 : 220);
  const kinds = [
    traffic({ perSecond: 50, costMs }),
    traffic({ perSecond: 25, costMs, limitMs: 50 }),
  ];
  expect(simulate({ slots: 5, traffic: kinds, durationMs: 8000, seed }).lost(0, 0)).toBe(0);
});

test('an API and a batch of 100 jobs beside it are all served', () => {
  const api = traffic({ perSecond: 40, limitMs: 200 });
  const batch = traffic({ bursts: [[1000, 100]], limitMs: 30_000 });
  const scene = { slots: 5, traffic: [api, batch], durationMs: 4000 };
  expect(simulate(scene).lost()).toBe(0);
  expect(simulate({ ...scene, bare: true }).lost()).toBeGreaterThan(20);
});
