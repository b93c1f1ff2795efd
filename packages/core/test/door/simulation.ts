// A service behind the door, in simulated time. Times are in deadlines unless a name says otherwise.

import { Heap } from '../../src/deadline/heap';
import { Door, type Lane, type Slot } from '../../src/door/door';
import { Routes, ServedUrls } from '../../src/door/routes';
import type { Priority } from '../../src/support/priority';

/** Does one request's work, and calls `done` if that ever ends. */
export type Dependency = (done: () => void) => void;

export interface Traffic {
  path: string | (() => string);
  work: Dependency;
  /** What a router would say. */
  pattern?: string;
  /** The time that its callers give, and the limit of its route. */
  callerTime?: number;
  limit?: number;
  priority?: Priority;
  /** When its callers hang up. */
  patience?: number;
  from?: number;
  until?: number;
}

interface Visit {
  at: number;
  served: boolean;
  waited: boolean;
  /** It was started, and then lost. */
  timedOut: boolean;
}

/** What became of one kind of traffic. */
export class Tally {
  visits: Visit[] = [];

  constructor(private readonly end: number) {}

  since(from: number, to = this.end) {
    const visits = this.visits.filter(({ at }) => at >= from && at < to);
    const served = visits.filter((visit) => visit.served).length;
    const waited = visits.filter((visit) => visit.waited).length;
    const timedOut = visits.filter((visit) => visit.timedOut).length;
    return { served, waited, timedOut, lost: visits.length - served, rate: served / (to - from) };
  }
}

/** A different word for each number, with no digit that would pass it off as an id. */
export const word = (n: number) => `w${n}`.replace(/\d/g, (digit) => 'abcdefghij'[+digit]!);

export class Simulation {
  /** Everything that the door has said. */
  readonly log: Array<{ at: number; what: string; routes: string[] }> = [];
  readonly door = new Door({
    onLimited: (lane) => this.note('limited', [lane]),
    onLifted: (limit, reason) => this.note(reason, [...limit.lanes]),
  });
  now = 0;
  private steps = 0;
  private readonly routes = new Routes();
  private readonly served = new ServedUrls();
  private readonly agenda = new Heap<{
    at: number;
    order: number;
    index: number;
    run: () => void;
  }>();

  /** @param end When the traffic stops. */
  constructor(
    readonly end: number,
    private seed = 1,
    private readonly deadlineMs = 1000,
  ) {}

  random = () => {
    this.seed = (this.seed + 0x6d2b79f5) | 0;
    let t = Math.imul(this.seed ^ (this.seed >>> 15), 1 | this.seed);
    t = (t + Math.imul(t ^ (t >>> 7), 61 | t)) ^ t;
    return ((t ^ (t >>> 14)) >>> 0) / 2 ** 32;
  };

  between = (low: number, high: number) => low + (high - low) * this.random();

  exponential = (mean: number) => -mean * Math.log(1 - this.random());

  after(delay: number, run: () => void) {
    if (delay !== Infinity)
      this.agenda.add({ at: this.now + delay, order: this.steps++, index: 0, run });
  }

  /** A dependency with no limit of its own. */
  delay(latency: () => number): Dependency {
    return (done) => this.after(latency(), done);
  }

  /** A pool with a queue that nobody can see or leave. */
  pool(size: number, cost: number | (() => number)): Dependency {
    const waiting: Array<() => void> = [];
    let busy = 0;
    const next = () => {
      const done = busy < size && waiting.shift();
      if (!done) return;
      busy++;
      this.after(typeof cost === 'number' ? cost : cost(), () => (busy--, next(), done()));
    };
    return (done) => (waiting.push(done), next());
  }

  /** `rate` arrivals a deadline, at random moments, each of `burst` requests. */
  arrivals(rate: number, traffic: Traffic, burst = 1) {
    const tally = new Tally(this.end);
    const arrive = () => {
      if (this.now >= (traffic.until ?? this.end)) return;
      for (let i = 0; i < burst; i++) this.request(traffic, tally, () => {});
      this.after(this.exponential(1 / rate), arrive);
    };
    this.after(traffic.from ?? 0, arrive);
    return tally;
  }

  burst(count: number, traffic: Traffic) {
    return this.arrivals(0, traffic, count);
  }

  /** Users who ask again as soon as they have an answer, of whatever kind. */
  users(count: number, traffic: Traffic) {
    const tally = new Tally(this.end);
    const ask = () => {
      if (this.now < this.end) this.request(traffic, tally, () => this.after(0.001, ask));
    };
    for (let i = 0; i < count; i++) this.after(this.between(0, 0.05), ask);
    return tally;
  }

  run() {
    const tick = () => {
      for (const limit of this.door.limits) this.door.review(limit, this.ms);
      this.after(1 / 8, tick);
    };
    tick();
    for (let next; (next = this.agenda.first) && next.at < this.end + 12;) {
      this.agenda.remove(next);
      this.now = next.at;
      next.run();
    }
    return this;
  }

  private get ms() {
    return this.now * this.deadlineMs;
  }

  private note(what: string, lanes: Lane[]) {
    this.log.push({ at: this.now, what, routes: lanes.map(({ route }) => route) });
  }

  /** What the middleware does with a request. */
  private request(traffic: Traffic, tally: Tally, onReply: () => void) {
    const { door, routes, deadlineMs } = this;
    const { work, pattern, callerTime = Infinity, limit = 1, patience = Infinity } = traffic;
    const path = typeof traffic.path === 'string' ? traffic.path : traffic.path();
    const allowed = Math.min(callerTime, limit);
    const visit = { at: this.now, served: false, waited: false, timedOut: false };
    const dueIn = () => visit.at + Math.min(allowed, patience) - this.now;
    const laneOf = () => routes.find('GET', path).laneOf(callerTime * deadlineMs);
    tally.visits.push(visit);

    const enter = (slot: Slot | undefined) => {
      const startedAt = this.ms;
      let open = true;
      const end = (verdict: 'answered' | 'lost' | 'excused') => {
        if (!open) return;
        open = false;
        visit.served = verdict === 'answered';
        visit.timedOut = verdict === 'lost';
        onReply();
        if (!door.watching && !slot && verdict !== 'lost') return this.served.add(path);
        if (!door.watching) routes.learnCommonNames(this.served.take());
        const answerMs = visit.served ? this.ms - startedAt : undefined;
        const times = { limitMs: limit * deadlineMs, callerMs: callerTime * deadlineMs, answerMs };
        const lane = routes.learn({ method: 'GET', path, pattern, ...times });
        const span = { seenAt: visit.at * deadlineMs, startedAt, allowedMs: allowed * deadlineMs };
        const ending = { lane, answered: visit.served, ...span };
        if (verdict !== 'excused') door.onEnded(ending, slot, this.ms);
        else if (slot) door.release(slot, this.ms);
      };
      this.after(dueIn(), () => end(patience < allowed / 2 ? 'excused' : 'lost'));
      this.after(0, () => work(() => end('answered')));
    };

    const lane = door.limits.size > 0 ? laneOf() : undefined;
    const holder = lane?.heldBy;
    const slot = holder?.tryEnter(lane!, this.ms);
    if (!holder || slot) return enter(slot);
    visit.waited = true;
    const { priority = 'normal' } = traffic;
    const deadline = (visit.at + allowed) * deadlineMs;
    const waiter = { lane: lane!, priority, deadline, refusable: true, enter, refuse: onReply };
    const ticket = holder.queue.add(waiter, this.ms);
    this.after(dueIn(), () => holder.queue.remove(ticket) && onReply());
    holder.dispatch(this.ms);
  }
}
