// Requests that use a pool or a bulkhead through the real slots, on a simulated clock.

import { Heap } from '../../src/deadline/heap';
import type { Scope } from '../../src/deadline/scope';
import type { Priority } from '../../src/support/priority';
import { Slots } from '../../src/queue/slots';

// Jest makes each use of a global slow.
const { imul, log, min, max } = Math;

export type Random = () => number;

/** Requests of one kind. */
export interface Traffic {
  /** How many a second arrive at random, at a time in the run. */
  perSecond?: number | ((time: number) => number);
  /** How many arrive together, and when. */
  bursts?: [at: number, count: number][];
  limitMs: number;
  /** Uses of a slot in a row, and how many go side by side at each. */
  steps?: number;
  fanOut?: number;
  priority?: Priority;
  costMs: (random: Random, time: number) => number;
}

export interface Scene {
  slots: number;
  traffic: Traffic[];
  durationMs: number;
  /** Work is cancelled at its deadline, as in a pool. In a bulkhead it keeps its slot. */
  cancels?: boolean;
  /** The control: first come, first served. */
  bare?: boolean;
  seed?: number;
}

function seeded(seed: number): Random {
  return () => {
    seed = (seed + 0x6d2b79f5) | 0;
    let bits = imul(seed ^ (seed >>> 15), seed | 1);
    bits ^= bits + imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  };
}

export const exponential = (random: Random, mean: number) => -mean * log(1 - random());

export function simulate(scene: Scene) {
  const random = seeded(scene.seed ?? 1);
  const agenda = new Heap<{ at: number; order: number; index: number; action: () => void }>();
  const results: { kind: number; arrivedAt: number; workMs: number; servedAt?: number }[] = [];
  const slots = new Slots('bulkhead', 'simulated', scene.slots);
  let time = 0;
  let order = 0;

  const at = (when: number, action: () => void) =>
    agenda.add({ at: when, order: order++, index: 0, action });

  function request(traffic: Traffic, kind: number) {
    const { limitMs, steps = 1, fanOut = 1, priority = 'normal' } = traffic;
    const result: (typeof results)[number] = { kind, arrivedAt: time, workMs: 0 };
    const deadline = time + limitMs;
    const served = { priority, deadlineAt: () => deadline, unenforced: () => undefined };
    const own = { request: served, isInert: () => false, stepEndsAt: () => Infinity };
    const scope = scene.bare ? undefined : (own as unknown as Scope);
    let answers = 0;
    results.push(result);

    function use() {
      const costMs = traffic.costMs(random, time);
      let started = false;
      const onTurn = () => {
        started = true;
        at(min(time + costMs, scene.cancels ? max(deadline, time) + 0.5 : Infinity), () => {
          claim.release();
          if (time >= deadline) return;
          result.workMs += costMs;
          if (++answers === steps * fanOut) result.servedAt = time;
          else if (answers % fanOut === 0) step();
        });
      };
      const taken = slots.take(scope);
      const claim = taken ?? slots.enqueue(scope, { onTurn, onShed() {} });
      if (taken) onTurn();
      else if (!scene.bare) at(deadline, () => started || claim.release());
    }

    function step() {
      for (let i = 0; i < fanOut; i++) use();
    }
    step();
  }

  // Arrivals are drawn millisecond by millisecond, so that a rate may change at any time.
  function tick() {
    scene.traffic.forEach((traffic, kind) => {
      const { perSecond = 0 } = traffic;
      const gapMs = 1000 / (typeof perSecond === 'number' ? perSecond : perSecond(time));
      for (let ms = exponential(random, gapMs); ms < 1; ms += exponential(random, gapMs)) {
        at(time + ms, () => request(traffic, kind));
      }
    });
    if (time + 1 < scene.durationMs) at(time + 1, tick);
  }
  at(0, tick);
  scene.traffic.forEach((traffic, kind) => {
    for (const [when, count] of traffic.bursts ?? []) {
      for (let i = 0; i < count; i++) at(when + i / 10, () => request(traffic, kind));
    }
  });

  const clock = performance;
  const realNow = clock.now;
  clock.now = () => time;
  try {
    for (let next = agenda.first; next; next = agenda.first) {
      agenda.remove(next);
      time = next.at;
      next.action();
    }
  } finally {
    clock.now = realNow;
  }

  const among = (fromMs: number, kind?: number) =>
    results.filter((one) => one.arrivedAt >= fromMs && (kind ?? one.kind) === one.kind);
  return {
    served: (fromMs = 0, kind?: number) => among(fromMs, kind).filter((r) => r.servedAt).length,
    lost: (fromMs = 0, kind?: number) => among(fromMs, kind).filter((r) => !r.servedAt).length,
    /** The share of the slots' time, from then to the last arrival, that went on served requests. */
    goodput: (fromMs: number) =>
      results
        .filter(({ servedAt = -1 }) => servedAt >= fromMs && servedAt < scene.durationMs)
        .reduce((sum, { workMs }) => sum + workMs, 0) /
      (scene.slots * (scene.durationMs - fromMs)),
  };
}
