// What a service keeps of its capacity, under each shape of load. Times are in deadlines.

import { type Dependency, Simulation, type Tally, word } from './simulation';

const CAPACITY = 80;

describe.each([200, 1000, 5000])('with a deadline of %d ms', (deadlineMs) => {
  const simulation = (end: number) => new Simulation(end, deadlineMs, deadlineMs);
  const poolOf = (sim: Simulation) => sim.pool(4, () => sim.between(0.04, 0.06));

  /** Runs `load` beside a route that needs no dependency, and which must lose nothing. */
  function shareServed(load: (sim: Simulation, pool: Dependency) => Tally[], from = 10) {
    const sim = simulation(from + 8);
    const tallies = load(sim, poolOf(sim));
    const bystander = sim.arrivals(10, { path: '/about', work: sim.delay(() => 0.002) });
    sim.run();
    expect(bystander.since(0)).toMatchObject({ lost: 0, waited: 0 });
    return tallies.reduce((sum, tally) => sum + tally.since(from).rate, 0) / CAPACITY;
  }

  describe.each([1.3, 3])('at %d times capacity', (times) => {
    const rate = times * CAPACITY;

    // The door does not see a handler after its 504, so a write that is seen through and a call
    // that is aborted look the same to it: the work stays in the dependency's queue.
    test('a pool or a callee', () => {
      const share = shareServed((sim, work) => [sim.arrivals(rate, { path: '/orders', work })]);
      expect(share).toBeGreaterThan(0.95);
    });

    test.each([
      ['with a router', '/:slug', 1e9],
      ['without one', undefined, 1e9],
      ['without one, and 300 slugs in all', undefined, 300],
    ])('a slug in every path, %s', (_name, pattern, slugs) => {
      const share = shareServed((sim, work) => {
        const path = () => `/${word(Math.floor(sim.random() * slugs))}`;
        return [sim.arrivals(rate, { path, pattern, work })];
      });
      expect(share).toBeGreaterThan(0.9);
    });

    test('twenty routes on one pool', () => {
      const share = shareServed((sim, work) =>
        Array.from({ length: 20 }, (_, n) => `/${word(n)}`).map((path) =>
          sim.arrivals(rate / 20, { path, pattern: path, work }),
        ),
      );
      expect(share).toBeGreaterThan(0.9);
    });
  });

  test('130 users who wait for every answer', () => {
    const share = shareServed((sim, work) => [sim.users(130, { path: '/orders', work })]);
    expect(share).toBeGreaterThan(0.95);
  });

  test('callers with four different deadlines', () => {
    const share = shareServed(
      (sim, work) =>
        [0.3, 0.5, 0.8, 1].map((callerTime) => sim.arrivals(60, { path: '/a', callerTime, work })),
      25,
    );
    expect(share).toBeGreaterThan(0.85);
  });

  test('a busy route, and a quiet one with five times the limit, on one pool', () => {
    const share = shareServed((sim, work) => [
      sim.arrivals(200, { path: '/orders', work }),
      sim.arrivals(20, { path: '/export', limit: 5, work }),
    ]);
    expect(share).toBeGreaterThan(0.95);
  });

  test('low priority is shed first', () => {
    const sim = simulation(16);
    const work = poolOf(sim);
    const normal = sim.arrivals(40, { path: '/orders', work });
    sim.arrivals(200, { path: '/orders', work, priority: 'low' });
    sim.run();
    expect(normal.since(10).lost).toBe(0);
  });

  test('at 0.8 of capacity, all are served four deadlines after a stall of six', () => {
    const sim = simulation(20);
    const work = sim.pool(4, () => 0.05 + (sim.now > 2 && sim.now < 8 ? 8 - sim.now : 0));
    const visits = sim.arrivals(0.8 * CAPACITY, { path: '/orders', work });
    sim.run();
    expect(visits.since(12).lost).toBe(0);
  });

  describe('a dependency that is slow for one deadline, and too slow for four', () => {
    const thenTakes = (sim: Simulation, latency: () => number) =>
      sim.delay(() => (sim.now < 1 ? 0.7 : sim.now < 5 ? 1.5 : latency()));

    test.each([
      [0.01, 0.01],
      [0.2, 0.2],
      [0.39, 0.39],
      [0.41, 0.41],
      [0.6, 0.6],
      [0.9, 0.9],
      [0.1, 0.7],
      [0.35, 0.9],
    ])('and then takes %d to %d, loses nothing from three deadlines on', (low, high) => {
      for (const rate of [3, 40]) {
        const sim = simulation(14);
        const work = thenTakes(sim, () => sim.between(low, high));
        const visits = sim.arrivals(rate, { path: '/price', work });
        sim.run();
        expect(visits.since(8).lost).toBe(0);
      }
    });

    test('and then hangs for a third, has all the others served', () => {
      const sim = simulation(14);
      const work = thenTakes(sim, () => (sim.random() < 1 / 3 ? Infinity : 0.05));
      const visits = sim.arrivals(40, { path: '/price', work });
      sim.run();
      const { lost, timedOut } = visits.since(8);
      expect(lost).toBe(timedOut);
    });
  });
});
