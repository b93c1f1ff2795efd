// Each rule of door.ts, as a story that goes wrong without it. Times are in deadlines.

import { Door, Lane, MAX_LANES, MAX_LIMITS, MAX_AT_DOOR } from '../../src/door/door';
import { type Dependency, Simulation, word } from './simulation';

const hangs: Dependency = () => {};

/** Too slow until the fifth deadline, and from then on as given. */
const recovers = (sim: Simulation, latency: () => number) =>
  sim.delay(() => (sim.now < 5 ? 3 : latency()));

const said = (sim: Simulation) => sim.log.map(({ what }) => what);

describe('who is limited', () => {
  test('1: not a route that answers a fifth of its requests', () => {
    const sim = new Simulation(30);
    sim.arrivals(20, { path: '/a', work: sim.delay(() => (sim.random() < 0.2 ? 0.1 : Infinity)) });
    expect(sim.run().log).toEqual([]);
  });

  test('1: not a route with a few unlucky requests', () => {
    const sim = new Simulation(5);
    for (let i = 0; i < 6; i++) sim.burst(1, { path: '/a', work: hangs, from: i / 2 });
    expect(sim.run().log).toEqual([]);
  });

  test('1: not a healthy route because one client gives it too little time, or hangs up', () => {
    const sim = new Simulation(8);
    const work = sim.delay(() => 0.1);
    sim.arrivals(300, { path: '/a', work, callerTime: 0.03 });
    sim.arrivals(300, { path: '/a', work, patience: 0.03 });
    const patient = sim.arrivals(3, { path: '/a', work });
    sim.run();
    expect(patient.since(0)).toMatchObject({ waited: 0, lost: 0 });
  });

  test('2: not for one burst', () => {
    const sim = new Simulation(1);
    const burst = sim.burst(200, { path: '/a', work: sim.pool(5, 0.1) });
    expect(sim.run().log).toEqual([]);
    expect(burst.since(0).lost).toBeGreaterThan(100);
  });

  test('2: not for losses that are far apart', () => {
    const sim = new Simulation(40);
    for (let i = 0; i < 8; i++) sim.burst(4, { path: '/a', work: hangs, from: 5 * i });
    expect(sim.run().log).toEqual([]);
  });

  test('3: routes on one pool share a limit', () => {
    const sim = new Simulation(16);
    const work = sim.pool(2, 0.05);
    const routes = [0, 1, 2, 3, 4, 5].map((n) => sim.arrivals(20, { path: `/${word(n)}`, work }));
    sim.after(15, () => expect(sim.door.limits.size).toBe(1));
    sim.run();
    expect(routes.reduce((sum, route) => sum + route.since(10).rate, 0)).toBeGreaterThan(38);
  });

  test('3: a pool that is overloaded later gets a limit of its own', () => {
    const sim = new Simulation(24);
    const first = sim.arrivals(300, { path: '/a', work: sim.pool(5, 0.05) });
    const second = sim.arrivals(90, { path: '/b', work: sim.pool(3, 0.1), from: 8 });
    sim.run();
    expect(said(sim).filter((what) => what === 'limited')).toHaveLength(2);
    expect(first.since(8).rate).toBeGreaterThan(95);
    expect(second.since(18).rate).toBeGreaterThan(28);
  });

  test('3: a route that hangs does not keep the slots of a pool that failed with it', () => {
    const sim = new Simulation(20);
    const pooled = sim.arrivals(120, { path: '/a', work: sim.pool(2, 0.05) });
    sim.arrivals(120, { path: '/b', work: hangs });
    sim.after(19, () => expect(sim.door.limits.size).toBe(2));
    sim.run();
    expect(pooled.since(12).rate).toBeGreaterThan(36);
  });

  test('3: a quick route does not queue for slots with an export that hangs for much longer', () => {
    const sim = new Simulation(40);
    sim.arrivals(100, { path: '/export', limit: 20, work: hangs });
    const work = sim.delay(() => (sim.now > 28.5 && sim.now < 34 ? 3 : 0.05));
    const quick = sim.arrivals(20, { path: '/a', work });
    sim.run();
    expect(quick.since(37).lost).toBe(0);
  });

  test('3: a hurried client that fails with a pool does not have it flooded with probes', () => {
    const sim = new Simulation(20);
    const visits = sim.arrivals(60, { path: '/a', work: sim.pool(1, 0.05) });
    sim.arrivals(200, { path: '/b', callerTime: 0.04, work: hangs, from: 1.5 });
    sim.run();
    expect(visits.since(12).rate).toBeGreaterThan(18);
  });

  /** Two dependencies stand still together. Afterwards the first is overloaded. */
  function afterCommonStall(sim: Simulation, latencyOfSecond: () => number) {
    const pool = sim.pool(10, 0.05);
    sim.arrivals(600, { path: '/a', work: (done) => sim.now > 5 && pool(done) });
    return sim.arrivals(20, { path: '/b', work: recovers(sim, latencyOfSecond) });
  }

  test('4: a route that has recovered is not rationed with one that is overloaded', () => {
    const sim = new Simulation(14);
    const recovered = afterCommonStall(sim, () => 0.05);
    sim.run();
    expect(recovered.since(8).lost).toBe(0);
  });

  test('4: it is limited again when it fails again', () => {
    const sim = new Simulation(18);
    const second = afterCommonStall(sim, () => (sim.now < 10 ? 0.05 : Infinity));
    sim.run();
    expect(second.since(15).timedOut).toBeLessThan(15);
  });
});

describe('how many may run', () => {
  test('5: little is added to the backlog of a dependency that stands still', () => {
    const sim = new Simulation(20);
    const pool = sim.pool(10, 0.05);
    let stuck = 0;
    sim.arrivals(600, { path: '/a', work: (done) => (sim.now < 12 ? pool(done) : stuck++) });
    sim.run();
    expect(stuck).toBeLessThan(200);
  });

  test('5: probes find a recovery, though the slot is taken', () => {
    for (const seed of [1, 2, 3, 4]) {
      const sim = new Simulation(12, seed);
      const visits = sim.arrivals(40, { path: '/a', work: recovers(sim, () => 0.9) });
      sim.run();
      expect(visits.since(8).lost).toBe(0);
    }
  });

  test('5: a quiet route gets its probes beside a busy one that hangs', () => {
    const sim = new Simulation(20);
    sim.arrivals(300, { path: '/a', work: hangs });
    const quiet = sim.arrivals(10, { path: '/b', work: recovers(sim, () => 0.05) });
    sim.run();
    expect(quiet.since(9).lost).toBe(0);
  });

  test('6: the limit stops at what fits, even on a pool of one', () => {
    const sim = new Simulation(40);
    const visits = sim.arrivals(20, { path: '/a', work: sim.pool(1, 0.15) });
    sim.run();
    expect(visits.since(15).rate).toBeGreaterThan(0.95 / 0.15);
  });

  test('6: the limit follows a capacity that falls', () => {
    const sim = new Simulation(30);
    const cost = () => 0.05 * Math.min(Math.max(sim.now - 9, 1), 4) ** 0.9;
    const visits = sim.arrivals(600, { path: '/a', work: sim.pool(10, cost) });
    sim.run();
    expect(visits.since(14).rate).toBeGreaterThan(0.95 * (10 / cost()));
    expect(visits.since(14).timedOut).toBeLessThan(50);
  });

  test('6: it does not fall for slow answers among quick ones', () => {
    let lost = 0;
    for (const seed of [1, 2, 3]) {
      const sim = new Simulation(11, seed);
      const work = recovers(sim, () => (sim.now > 6 && sim.random() < 0.8 ? 0.9 : 0.25));
      const visits = sim.arrivals(60, { path: '/a', work });
      sim.run();
      lost += visits.since(9).lost;
    }
    expect(lost).toBe(0);
  });

  test('7: a pool whose work takes half the time is kept in use', () => {
    for (const seed of [1, 2, 3]) {
      const sim = new Simulation(60, seed);
      const work = sim.pool(10, () => sim.between(0.475, 0.525));
      const visits = sim.arrivals(60, { path: '/a', work });
      expect(said(sim.run())).toEqual(['limited', 'useless', 'limited', 'unneeded']);
      expect(visits.since(30).rate).toBeGreaterThan(15);
    }
  });

  test('7: the target follows work that becomes slower', () => {
    const sim = new Simulation(60);
    const work = sim.pool(10, () =>
      sim.now < 30 ? sim.between(0.4, 0.6) : sim.between(0.62, 0.7),
    );
    const visits = sim.arrivals(60, { path: '/a', work });
    sim.run();
    expect(visits.since(50).rate).toBeGreaterThan(10);
  });

  test('8: a busy dependency that has recovered is soon in full use', () => {
    const sim = new Simulation(10);
    const visits = sim.arrivals(400, { path: '/a', work: recovers(sim, () => 0.38) });
    sim.run();
    expect(visits.since(8).lost).toBe(0);
  });

  test('8: nor is it held back for those that were lost to their wait', () => {
    for (let seed = 1; seed <= 20; seed++) {
      const sim = new Simulation(20, seed);
      const work = recovers(sim, () => sim.between(0.35, 0.9));
      const visits = sim.arrivals(40, { path: '/a', work });
      sim.run();
      expect(visits.since(11).waited).toBe(0);
    }
  });

  test('8: a pool that answers in batches is not flooded after each', () => {
    const sim = new Simulation(40);
    const visits = sim.arrivals(120, { path: '/a', work: sim.pool(10, 0.25) });
    sim.run();
    expect(visits.since(15).rate).toBeGreaterThan(38);
  });
});

describe('when it ends', () => {
  test('9: when the dependency is merely slow', () => {
    const sim = new Simulation(10);
    const visits = sim.arrivals(400, { path: '/a', work: recovers(sim, () => 0.8) });
    expect(said(sim.run())).toEqual(['limited', 'useless']);
    expect(visits.since(8).lost).toBe(0);
  });

  test.each([0.42, 0.6, 0.9])('9: when an overloaded pool gives way to work of %d', (latency) => {
    const sim = new Simulation(24);
    const [pool, slow] = [sim.pool(4, 0.05), sim.delay(() => latency)];
    const work: Dependency = (done) => (sim.now < 12 ? pool : slow)(done);
    const visits = sim.arrivals(200, { path: '/a', work });
    expect(said(sim.run())).toEqual(['limited', 'useless']);
    expect(visits.since(19).lost).toBe(0);
  });

  test('9: the waiters that it lets go too late do not bring it back', () => {
    for (let seed = 1; seed <= 20; seed++) {
      const sim = new Simulation(12, seed);
      sim.arrivals(40, { path: '/a', work: recovers(sim, () => 0.95) });
      expect(said(sim.run())).toEqual(['limited', 'useless']);
    }
  });

  test('9: when the dependency hangs for most, and answers the rest at once', () => {
    const sim = new Simulation(16);
    const work = recovers(sim, () => (sim.random() < 0.7 ? Infinity : 0.02));
    const visits = sim.arrivals(200, { path: '/a', work });
    expect(said(sim.run()).slice(0, 2)).toEqual(['limited', 'useless']);
    expect(visits.since(11).waited).toBe(0);
  });

  test('9: not for the slow answers that a backlog ends with', () => {
    for (const seed of [1, 2, 3, 4]) {
      const sim = new Simulation(16, seed);
      sim.arrivals(60, { path: '/a', work: sim.pool(5, 0.25) });
      expect(said(sim.run())).not.toContain('useless');
    }
  });

  test('9: not for a slow answer now and then', () => {
    const sim = new Simulation(60);
    let queries = 0;
    const pool = sim.pool(1, 0.18);
    const work: Dependency = (done) => pool(() => sim.after(++queries % 5 ? 0 : 0.3, done));
    sim.arrivals(15, { path: '/a', work });
    expect(said(sim.run())).not.toContain('useless');
  });

  test('7 and 10: not again, for a pool that is both slow and overloaded', () => {
    const sim = new Simulation(45);
    const visits = sim.arrivals(60, {
      path: '/a',
      work: sim.pool(10, () => sim.between(0.4, 0.6)),
    });
    expect(said(sim.run())).toEqual(['limited', 'useless', 'limited', 'unneeded']);
    expect(visits.since(30).rate).toBeGreaterThan(18);
  });

  test('11: when the load is back within capacity, and seldom in a lull before', () => {
    let early = 0;
    let onTime = 0;
    for (let seed = 1; seed <= 60; seed++) {
      const sim = new Simulation(60, seed);
      const work = sim.pool(5, 0.2);
      sim.arrivals(26, { path: '/a', work, until: 50 });
      sim.arrivals(4, { path: '/a', work });
      const lifts = sim.run().log.filter(({ what }) => what === 'unneeded');
      expect(sim.door.overloaded).toBe(false);
      onTime += lifts.filter(({ at }) => at > 50 && at < 56).length;
      early += lifts.filter(({ at }) => at <= 50).length;
    }
    expect(onTime).toBeGreaterThanOrEqual(55);
    expect(early).toBeLessThanOrEqual(15);
  });
});

describe('among slugs, with no router', () => {
  const slugs = (sim: Simulation, work: Dependency) =>
    sim.arrivals(240, { path: () => `/${word(Math.floor(sim.random() * 1e9))}`, work });

  test('one that becomes popular stays under their limit', () => {
    const sim = new Simulation(18);
    const work = sim.pool(4, 0.05);
    const others = slugs(sim, work);
    const popular = sim.arrivals(200, { path: '/viral', work, from: 10 });
    sim.run();
    expect(others.since(10).timedOut + popular.since(10).timedOut).toBe(0);
  });

  test('a route that is first asked for during the trouble is told apart by one answer', () => {
    const sim = new Simulation(16);
    slugs(sim, sim.pool(4, 0.05));
    const about = sim.arrivals(10, { path: '/about', work: sim.delay(() => 0.002), from: 10 });
    sim.run();
    expect(about.visits.filter(({ waited, served }) => waited && served)).toHaveLength(1);
    expect(about.since(12)).toMatchObject({ waited: 0, lost: 0 });
  });
});

describe('bounds', () => {
  test('on limits, however many routes fail in turn', () => {
    const sim = new Simulation(50);
    for (let n = 0; n < 12; n++)
      sim.arrivals(20, { path: `/${word(n)}`, work: hangs, from: 4 * n });
    sim.after(49, () => expect(sim.door.limits.size).toBe(MAX_LIMITS));
    expect(said(sim.run()).filter((what) => what === 'limited')).toHaveLength(12);
  });

  test('on the lanes of one limit', () => {
    const door = new Door({ onLimited() {}, onLifted() {} });
    for (let n = 0; n < MAX_LANES + 100; n++) {
      const lane = new Lane(`GET /${n}`);
      for (let startedAt = 0; startedAt < 800; startedAt += 100) {
        const ending = { lane, answered: false, seenAt: startedAt, startedAt, allowedMs: 1000 };
        door.onEnded(ending, undefined, 2000);
      }
    }
    expect([...door.limits].map(({ lanes }) => lanes.size)).toEqual([MAX_LANES]);
  });

  test('on waiters, with a quick refusal past it', () => {
    const sim = new Simulation(4);
    sim.arrivals(40, { path: '/a', work: hangs });
    sim.burst(MAX_AT_DOOR + 500, { path: '/a', work: hangs, from: 3 });
    let waiting = 0;
    sim.after(3.001, () => (waiting = sim.door.waiting));
    sim.run();
    expect(waiting).toBe(MAX_AT_DOOR);
  });
});
