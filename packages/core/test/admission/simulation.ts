// A model of libuv's loop and of real clients on a made-up clock, so that admission can be put
// through minutes of load in milliseconds, with the same result on any machine.

import { Admission } from '../../src/admission/admission';
import { Heap } from '../../src/deadline/heap';
import type { Priority } from '../../src/support/priority';

/** Milliseconds of computing (`cpu`) and of waiting (`io`), in order. */
export type Work = Array<{ cpu: number } | { io: number }>;

export interface Offer {
  at: number;
  work: Work;
  /** The request's deadline. */
  allowedMs?: number;
  /** When its client hangs up, if that is sooner. */
  patienceMs?: number;
  priority?: Priority;
  /** It comes on a new connection, whether or not a kept one is free. */
  fresh?: boolean;
  /** The connection on which it is pipelined. */
  pipeline?: object;
}

export interface Fate extends Offer {
  seenAt?: number;
  startedAt?: number;
  endedAt?: number;
  inTime: boolean;
}

const TURN_MS = 0.005;
const ACCEPT_MS = 0.1;
const PARSE_MS = 0.05;
const REPLY_MS = 0.05;

class SimulatedLoop {
  time = 0;
  idle = 0;
  private readonly timers = new Heap<{ at: number; index: number; fn: () => void }>();
  private immediates: Array<() => void> = [];
  private readonly ticks: Array<() => void> = [];

  now = () => this.time;
  idleMs = () => this.idle;
  afterPoll = (fn: () => void) => void this.immediates.push(fn);
  afterPromises = (fn: () => void) => void this.ticks.push(fn);
  after = (ms: number, fn: () => void) =>
    this.timers.add({ at: this.time + Math.max(ms, 1), index: 0, fn });

  /** One turn: timers, a wait until `nextInputAt` if there is nothing to do, input, immediates. */
  turn(nextInputAt: number, poll: () => void) {
    const startedAt = (this.time += TURN_MS);
    for (let due = this.timers.first; due && due.at <= startedAt; due = this.timers.first) {
      this.timers.remove(due);
      this.run(due.fn);
    }
    const wakeAt = Math.min(nextInputAt, this.timers.first?.at ?? Infinity);
    if (this.immediates.length === 0 && wakeAt > this.time && wakeAt !== Infinity) {
      this.idle += wakeAt - this.time;
      this.time = wakeAt;
    }
    poll();
    const due = this.immediates;
    this.immediates = [];
    due.forEach((fn) => this.run(fn));
  }

  run(callback: () => void) {
    for (let fn: typeof callback | undefined = callback; fn; fn = this.ticks.shift()) fn();
  }
}

export interface Setting {
  admission?: boolean;
  /** The connections that are open at first. One is closed whenever its client stops waiting. */
  pool?: number;
  /** Other work in the process: each blocks the loop for `ms` from `at`. */
  blocks?: Array<{ at: number; ms: number }>;
  /** A job that computes for this long in every turn, so that the loop is never idle. */
  spinMs?: number;
}

export function simulate(offers: Offer[], setting: Setting = {}): Fate[] {
  const { admission = true, blocks = [], spinMs } = setting;
  let { pool = 400 } = setting;
  const loop = new SimulatedLoop();
  const gate = new Admission(loop);
  const fates: Fate[] = offers
    .toSorted((a, b) => a.at - b.at)
    .map((offer) => ({ ...offer, inTime: false }));
  for (const { at, ms } of blocks) loop.after(at, () => (loop.time += ms));
  const spin = () => ((loop.time += spinMs!), loop.afterPoll(spin));
  if (spinMs) spin();
  let open = fates.length;

  function receive(fate: Fate, onNewConnection: boolean) {
    loop.time += PARSE_MS;
    const { allowedMs = 250, patienceMs = allowedMs, priority = 'normal' } = fate;
    const seenAt = (fate.seenAt = loop.time);
    const deadline = seenAt + allowedMs;
    const goneAt = fate.at + patienceMs;
    let ticket: ReturnType<Admission['enqueue']> = undefined;
    const end = (answered: boolean) => {
      if (fate.endedAt !== undefined) return;
      fate.endedAt = loop.time += REPLY_MS;
      fate.inTime = answered && loop.time <= goneAt;
      if (loop.time <= goneAt && !fate.fresh) pool++;
      open--;
      if (!admission) return;
      if (fate.startedAt !== undefined) {
        const queuedMs = fate.startedAt - seenAt;
        const request = { priority, arrivedAt: seenAt, queuedMs, replyBy: deadline };
        gate.onEnded(request, answered ? 'answered' : 'expired');
      } else if (ticket) gate.onLeft(ticket, true);
    };
    const run = (step: number) => {
      const next = fate.work[step];
      if (!next) return end(true);
      if ('io' in next) return loop.after(next.io, () => run(step + 1));
      loop.time += next.cpu;
      run(step + 1);
    };
    const start = () => {
      fate.startedAt = loop.time;
      run(0);
    };
    if (!admission) return start();
    const refuse = () => end(false);
    // A hang-up is seen in a later turn than the request before it, at the soonest.
    if (goneAt <= loop.time) loop.afterPoll(() => loop.afterPoll(refuse));
    else if (goneAt < Infinity) loop.after(Math.min(goneAt, deadline) - loop.time, refuse);
    if (gate.startsAtOnce(loop.time, gate.watching && onNewConnection)) return start();
    const connection = fate.pipeline ?? fate;
    const waiter = { priority, deadline, refusable: true };
    ticket = gate.enqueue({ ...waiter, connection, onNewConnection, start, refuse }, loop.time);
    if (!ticket) refuse();
  }

  let arrived = 0;
  const backlog: Fate[] = [];
  let accepted: Fate | undefined;
  while (open > 0) {
    const nextAt = backlog.length > 0 || accepted ? 0 : (fates[arrived]?.at ?? Infinity);
    loop.turn(nextAt, () => {
      const readable: Fate[] = [];
      while (arrived < fates.length && fates[arrived]!.at <= loop.time) {
        const fate = fates[arrived++]!;
        if (fate.pipeline || (!fate.fresh && pool > 0 && pool--)) readable.push(fate);
        else backlog.push(fate);
      }
      if (accepted) loop.run(() => receive(accepted!, true));
      // libuv accepts one connection a turn.
      if ((accepted = backlog.shift())) loop.time += ACCEPT_MS;
      readable.forEach((fate) => loop.run(() => receive(fate, false)));
    });
  }
  return fates;
}

/** Poisson arrivals from a seed. `make` is given a number from 0 to 1 to choose a route by. */
export function traffic(
  perSecond: number,
  durationMs: number,
  make: (random: number) => Omit<Offer, 'at'>,
  { from = 0, seed = 1 } = {},
): Offer[] {
  let state = seed * 1_000_003;
  const random = () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
  const offers: Offer[] = [];
  for (let at = 0; at < durationMs; at -= (Math.log(random()) * 1000) / perSecond) {
    offers.push({ at: from + at, ...make(random()) });
  }
  return offers;
}

export function cpuOf(work: Work) {
  return work.reduce((sum, step) => sum + ('cpu' in step ? step.cpu : 0), PARSE_MS + REPLY_MS);
}

/** The share of the time that went into requests that were answered in time. */
export function usefulShare(fates: Fate[]) {
  const served = fates.filter(({ inTime }) => inTime);
  const endAt = served.reduce((at, { endedAt }) => Math.max(at, endedAt!), fates.at(-1)!.at);
  return served.reduce((sum, { work }) => sum + cpuOf(work), 0) / endAt;
}
