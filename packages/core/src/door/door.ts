// The one learned limit: how many requests of a route that is in trouble may run at once. It protects
// whatever they wait for, be it a pool, a callee or a lock, and sees only how each of them ends.
// Pure: it is told the time, and all its times are shares of the requests' own.
//
// Who is limited
//
//  1. A lane is the requests of one route whose callers give about the same time. It is limited once
//     over 90% of them are lost, so there is next to nothing to lose by it. Other lanes never wait.
//  2. Those losses must have begun a quarter of a deadline apart, since one burst is no proof. A
//     longer look would add several times as much backlog. They are forgotten after two deadlines.
//  3. Lanes that fail together share a limit, as they may share a pool. One that fails later gets
//     another. So does one with a very different deadline, and one that goes on failing while its
//     limit answers the rest.
//  4. A lane passes while it is answered twice as fast as the rest of its limit: its trouble is over.
//
// How many may run
//
//  5. The limit starts at 1, so that the backlog drains. While nobody is answered, each loss takes one
//     off. A probe goes through twice a deadline regardless, and the lanes take turns at another.
//  6. An answer that took t with n running shows that n × target / t fit, where the target is 40% of
//     the deadline (Little's law). The limit rises towards that, and falls towards it once four
//     answers in a row have missed the target.
//  7. The target leaves room for work that is slow in itself: half as much again as it takes alone,
//     up to a quarter of the time that is to spare.
//  8. An answer that shows no sign of a queue lets three times as many run, so that a dependency that
//     has recovered is soon in full use. That stops at half the number at which one was lost.
//
// When it ends
//
//  9. It is lifted as useless when two requests in a row were slow or lost, though the backlog had
//     gone and too few ran beside them to explain it.
// 10. If the lane then fails again at once, it is both slow and overloaded. Rule 9 does not apply to
//     such a relapse.
// 11. It is lifted as unneeded when it has not been half full for two deadlines.

import type { Bottleneck } from '../queue/bottlenecks';
import { Queue, type Waiter } from '../queue/queue';

/** Past this many for deadlines that are alike, a lane shares the newest. */
export const MAX_LIMITS = 8;
/** For each limit. Past them its oldest lane is let go, and a waiter is refused. */
export const MAX_LANES = 1000;
export const MAX_AT_DOOR = 10_000;

/** A lane's score goes up by one for a loss and down by this for an answer: even at 90% lost. */
const ANSWER_WEIGHT = 9;
/** The score at which a lane is limited, and the lowest that answers can bring it to. */
const PROOF = 8;
const BEST_SCORE = -32;

/** In deadlines. */
const PROOF_SPAN = 0.25;
const MEMORY = 2;
const PROBE_INTERVAL = 0.5;
const TARGET = 0.4;
const RELAPSE_WITHIN = 4;
/** One that has waited for longer may have been lost to its wait. */
const FRESH = 0.1;

/** One slow or quick answer may be chance. */
const SAMPLES = 4;
/** Multiples of the time that the work takes alone. */
const HEADROOM = 1.5;
const NO_QUEUE = 1.25;
const RAMP = 3;
/** The most that one answer adds, since it may have come from a cache. */
const MAX_STEP = 4;
/** If it could come to rest above the target, work that is merely slower would be held for good. */
const MIN_FALL = 0.25;
/** Deadlines are alike if neither is this many times the other. */
const ALIKE = 4;
const NEARLY_ALONE = 2;
const STRIKES = 2;

export type LiftReason = 'unneeded' | 'useless';

export interface DoorListener {
  /** @param isNew Whether the limit has been set for this lane, or was there already. */
  onLimited(lane: Lane, limit: DoorLimit, isNew: boolean): void;
  onLifted(limit: DoorLimit, reason: LiftReason): void;
}

/** A request that waits for a slot. */
export interface Entrant extends Waiter {
  readonly lane: Lane;
  /** @param slot None if the limit has been lifted. */
  enter(slot: Slot | undefined): void;
  refuse(): void;
}

/** A request's share of a limit, which it holds until it is answered or its time is up. */
export interface Slot {
  readonly limit: DoorLimit;
  /** How many were running with it, itself included. */
  readonly company: number;
  /** Whether the work of requests that were given up may have been ahead of it as well. */
  readonly behindBacklog: boolean;
}

/** How a request that was started has ended. */
export interface Visit {
  readonly lane: Lane;
  readonly answered: boolean;
  /** When it came to the door, and when its handler began. */
  readonly seenAt: number;
  readonly startedAt: number;
  /** Its deadline, from its arrival. */
  readonly allowedMs: number;
}

export class Lane {
  limit: DoorLimit | undefined;
  /** When the first of its present run of losses began. */
  failingSince = 0;
  lastStartAt = -Infinity;
  /** What its latest answer under its limit took. */
  answerMs: number | undefined;
  /** Failing again before this is a relapse. */
  relapsesUntil = -Infinity;
  private score = 0;
  private forgetAt = -Infinity;
  private movedAt = -Infinity;
  /** Its latest answers that stood out, in a row. */
  private ahead = 0;

  constructor(readonly route: string) {}

  /** The limit at which its requests must ask for a slot. */
  get heldBy(): DoorLimit | undefined {
    return this.ahead < SAMPLES ? this.limit : undefined;
  }

  /** Whether an answer that took so long cannot have met the trouble that the lane is in. */
  standsOut(tookMs: number): boolean {
    return tookMs < (this.limit?.latest?.tookMs ?? 0) / 2;
  }

  /** @returns Whether the lane is now proven to need a limit, or another one. */
  onEnded({ answered, seenAt, startedAt, allowedMs }: Visit, time: number): boolean {
    if (answered) {
      this.onAnswered(time - startedAt);
      return false;
    }
    // It has spent its time waiting for a limit that is gone.
    if (seenAt < this.movedAt) return false;
    const { limit } = this;
    if (limit && !(limit.lanes.size > 1 && limit.hasAnsweredSince(startedAt))) return false;
    if (time > this.forgetAt) this.score = 0;
    if (this.score <= 0) this.failingSince = startedAt;
    this.forgetAt = time + MEMORY * allowedMs;
    return ++this.score >= PROOF && startedAt - this.failingSince >= PROOF_SPAN * allowedMs;
  }

  moveTo(limit: DoorLimit | undefined, time: number): void {
    this.limit?.lanes.delete(this);
    this.limit = limit;
    limit?.lanes.add(this);
    this.movedAt = this.lastStartAt = time;
    this.score = this.ahead = 0;
    this.answerMs = undefined;
  }

  private onAnswered(tookMs: number): void {
    const { limit } = this;
    this.score = Math.max(this.score - ANSWER_WEIGHT, BEST_SCORE);
    if (!limit) return;
    this.answerMs = tookMs;
    if (limit.latest?.lane !== this) this.ahead = this.standsOut(tookMs) ? this.ahead + 1 : 0;
  }
}

export class DoorLimit {
  readonly lanes = new Set<Lane>();
  readonly queue = new Queue<Entrant>(MAX_AT_DOOR);
  running = 0;
  /** Its latest answer. */
  latest: { readonly lane: Lane; readonly tookMs: number; readonly at: number } | undefined;
  private size = 1;
  private behindBacklog = true;
  private rampsTo = Infinity;
  private recentMs: number[] = [];
  /** What the work takes alone. */
  private baseMs = Infinity;
  private strikes = 0;
  private lastStartAt = -Infinity;
  private neededAt: number;

  /** @param allowedMs The deadline of its first lane, by which its probes and its end are timed. */
  constructor(
    readonly setAt: number,
    readonly allowedMs: number,
    readonly isRelapse: boolean,
  ) {
    this.neededAt = setAt;
  }

  get capacity(): number {
    return Math.ceil(this.size);
  }

  hasAnsweredSince(time: number): boolean {
    return this.latest !== undefined && this.latest.at > time;
  }

  /** A slot for a request that has just come, if it need not wait. */
  tryEnter(lane: Lane, time: number): Slot | undefined {
    const turnMs = (Math.max(this.lanes.size, 2) / 2) * PROBE_INTERVAL * this.allowedMs;
    const mayGo = time - lane.lastStartAt >= turnMs || (!this.queue.size && this.hasRoom(time));
    return mayGo ? this.takeSlot(lane, time) : undefined;
  }

  /** Refuses and starts whom it can. There is a limit only under overload, so the queue sheds. */
  dispatch(time: number): void {
    const { queue } = this;
    if (queue.size === 0) return;
    queue.onOverload(time);
    for (let late; (late = queue.takeRefused(time));) late.waiter.refuse();
    for (let next; this.hasRoom(time) && (next = queue.next(time));) {
      queue.start(next);
      next.waiter.enter(this.takeSlot(next.waiter.lane, time));
    }
  }

  onLost({ lane, seenAt, startedAt, allowedMs }: Visit, { company, behindBacklog }: Slot): void {
    const { answerMs } = lane;
    if (!behindBacklog && answerMs !== undefined) {
      if (company <= NEARLY_ALONE || company * answerMs < TARGET * allowedMs) this.strikes++;
      const isFresh = startedAt - seenAt < FRESH * allowedMs;
      if (isFresh) this.rampsTo = Math.min(this.rampsTo, company / 2);
    }
    if (this.hasAnsweredSince(startedAt)) return;
    this.behindBacklog = true;
    this.size = Math.max(this.size - 1, 1);
  }

  onAnswered({ lane, startedAt, allowedMs }: Visit, slot: Slot, time: number): void {
    const { company, behindBacklog } = slot;
    const tookMs = time - startedAt;
    this.latest = { lane, tookMs, at: time };
    this.behindBacklog = false;
    if (tookMs < TARGET * allowedMs) this.strikes = 0;
    else if (behindBacklog) return;
    else if (company <= NEARLY_ALONE) this.strikes++;
    this.resize(tookMs, company, allowedMs);
  }

  reasonToLift(time: number): LiftReason | undefined {
    if (this.strikes >= STRIKES && !this.isRelapse) return 'useless';
    return time - this.neededAt >= MEMORY * this.allowedMs ? 'unneeded' : undefined;
  }

  private resize(tookMs: number, company: number, allowedMs: number): void {
    this.recentMs = [tookMs, ...this.recentMs.slice(0, SAMPLES - 1)];
    const quickestMs = Math.min(...this.recentMs);
    const baseMs = this.size === 1 ? quickestMs : Math.min(this.baseMs, quickestMs);
    const roomyMs = Math.min(HEADROOM * baseMs, baseMs + (allowedMs - baseMs) / 4);
    const targetMs = Math.max(TARGET * allowedMs, roomyMs);
    const ramped = tookMs <= NO_QUEUE * baseMs ? Math.min(RAMP * company, this.rampsTo) : 0;
    const fits = Math.max((company * targetMs) / tookMs, ramped);
    this.baseMs = baseMs;
    this.size =
      quickestMs < targetMs
        ? clamp(fits, this.size, this.size + MAX_STEP)
        : Math.max(clamp(fits, this.size - 1, this.size - MIN_FALL), 1);
  }

  private hasRoom(time: number): boolean {
    const probeIsDue = time - this.lastStartAt >= PROBE_INTERVAL * this.allowedMs;
    return this.running < this.capacity || probeIsDue;
  }

  private takeSlot(lane: Lane, time: number): Slot {
    if (++this.running > this.size / 2) this.neededAt = time;
    this.lastStartAt = lane.lastStartAt = time;
    return { limit: this, company: this.running, behindBacklog: this.behindBacklog };
  }
}

export class Door implements Bottleneck {
  readonly kind = 'door';
  readonly name = 'door';
  /** Oldest first. */
  readonly limits = new Set<DoorLimit>();
  /** Whether something has been lost of late. Until then, it need not be told of answers. */
  watching = false;
  private watchUntil = -Infinity;

  constructor(private readonly listener: DoorListener) {}

  get waiting(): number {
    return this.total((limit) => limit.queue.size);
  }

  get running(): number {
    return this.total((limit) => limit.running);
  }

  get capacity(): number {
    return this.total((limit) => limit.capacity) || Infinity;
  }

  get overloaded(): boolean {
    return this.limits.size > 0;
  }

  onEnded(visit: Visit, slot: Slot | undefined, time: number): void {
    const { lane, answered, allowedMs } = visit;
    if (!answered) this.watchUntil = Math.max(this.watchUntil, time + MEMORY * allowedMs);
    if (lane.onEnded(visit, time)) this.limit(lane, allowedMs, time);
    this.watching = time < this.watchUntil || this.overloaded;
    if (!slot) return;
    if (answered) slot.limit.onAnswered(visit, slot, time);
    else slot.limit.onLost(visit, slot);
    this.release(slot, time);
  }

  /** Takes back the slot of a request whose end says nothing about the load. */
  release({ limit }: Slot, time: number): void {
    limit.running--;
    this.review(limit, time);
  }

  /** Does what the time calls for. To be called several times a deadline while the limit is set. */
  review(limit: DoorLimit, time: number): void {
    const reason = limit.reasonToLift(time);
    if (!reason) return limit.dispatch(time);
    if (!this.limits.delete(limit)) return;
    this.listener.onLifted(limit, reason);
    for (const lane of limit.lanes) {
      lane.moveTo(undefined, time);
      if (reason === 'useless') lane.relapsesUntil = time + RELAPSE_WITHIN * limit.allowedMs;
    }
    for (let next; (next = limit.queue.next(time));) {
      limit.queue.start(next);
      next.waiter.enter(undefined);
    }
  }

  private limit(lane: Lane, allowedMs: number, time: number): void {
    const alike = [...this.limits].filter(
      (each) => each.allowedMs < ALIKE * allowedMs && allowedMs < ALIKE * each.allowedMs,
    );
    const newest = alike.findLast((each) => each !== lane.limit);
    const shares = newest && (newest.setAt >= lane.failingSince || alike.length >= MAX_LIMITS);
    const isRelapse = lane.failingSince < lane.relapsesUntil;
    const limit = shares ? newest : new DoorLimit(time, allowedMs, isRelapse);
    this.limits.add(limit);
    const [oldest] = limit.lanes;
    if (limit.lanes.size >= MAX_LANES) oldest?.moveTo(undefined, time);
    lane.moveTo(limit, time);
    this.listener.onLimited(lane, limit, !shares);
  }

  private total(read: (limit: DoorLimit) => number): number {
    return [...this.limits].reduce((sum, limit) => sum + read(limit), 0);
  }
}

function clamp(value: number, least: number, most: number): number {
  return value >= least ? Math.min(value, most) : least;
}
