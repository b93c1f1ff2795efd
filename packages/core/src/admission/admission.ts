// When a request may start on the event loop.
//
// A request waits in the kernel before any middleware sees it, so on a saturated loop its deadline
// always looks fresh. Admission moves that wait into a queue, where it is counted. The queue's
// policy (queue/queue.ts) says who goes next and who is refused. This folder says only when:
//
// 1. A request starts at once if the loop has been idle, or has emptied the queue, in the last 5 ms.
//    Under load, one on a new connection needs idleness since the request before it.
// 2. Any other waits. At the end of each turn of the loop, waiting requests are started for a slice
//    of 20 ms, or longer beside a job that holds the loop for long (slicer.ts).
// 3. libuv accepts one connection a turn. While new ones keep coming, turns pass with no slice, or
//    they would wait in the kernel until their callers had left.
// 4. Where CPU work follows I/O, a start costs nothing, and the bill comes later. Once that bill is
//    seen to grow, or to make requests late, they start only as fast as the loop has been finishing
//    them (pacer.ts).

import { type Bottleneck, track } from '../queue/bottlenecks';
import { Overload } from '../queue/overload';
import type { Priority } from '../support/priority';
import { Queue, type Ticket, type Waiter } from '../queue/queue';
import { processWide } from '../support/process-wide';
import { eventLoop, type Loop } from './loop';
import { Pacer } from './pacer';
import { Pipelines } from './pipelines';
import { Slicer } from './slicer';

/** Past this many, a request is refused for each new one. */
export const MAX_QUEUED = 10_000;

/** A request that comes this soon after the loop had caught up cannot have waited long. */
const CAUGHT_UP_MS = 5;

/** Ends are timed for this long after a request has had to wait, since its bill may come late. */
const WATCH_MS = 1000;

/** A request that ran for less than this on a busy loop was lost to something else. */
const LONG_BUSY_MS = 100;

/** Starts in the middle of a turn fall behind the pace by this share, so that the turn can end. */
const MID_TURN_LAG = 0.25;

/** A request that could not start at once. */
export interface LoopWaiter extends Waiter {
  readonly connection: object;
  /** Whether it is the first on its connection, so that more may be waiting to be accepted. */
  readonly onNewConnection: boolean;
  start(): void;
  /** It cannot finish, and must call `onLeft`. */
  refuse(): void;
}

/** A request that has been started. */
export interface Started {
  readonly priority: Priority;
  readonly arrivedAt: number;
  readonly queuedMs: number;
  readonly replyBy: number;
}

export type Outcome = 'answered' | 'streaming' | 'expired' | 'hungUp';

export class Admission implements Bottleneck {
  readonly kind = 'loop';
  readonly name = 'event loop';
  readonly capacity = Infinity;
  running = 0;
  private readonly queue = new Queue<LoopWaiter>(MAX_QUEUED);
  private readonly pipelines = new Pipelines<Ticket<LoopWaiter>>();
  /** What is lost once started. It may have hung on a dependency, so it never makes the queue shed. */
  private readonly afterStart = new Overload();
  private readonly slicer = new Slicer();
  private readonly pacer = new Pacer();
  private state: 'asleep' | 'awaitingTurn' | 'starting' = 'asleep';
  private timerSet = false;
  private watchUntil: number | undefined;
  private idleMs = 0;
  /** When `idleMs` was read. */
  private lookedAt = 0;
  private idledAt = 0;
  private caughtUpAt = -Infinity;
  private sliceEndsAt = 0;

  constructor(private readonly loop: Loop) {}

  get waiting(): number {
    return this.queue.size;
  }

  get overloaded(): boolean {
    return this.queue.isOverloaded(this.loop.now());
  }

  /** Whether a request has had to wait of late. Until one has, little is measured. */
  get watching(): boolean {
    return this.watchUntil !== undefined;
  }

  /**
   * Whether a request that arrives at `time` may start now. If so, it is taken to have started.
   *
   * @param onNewConnection It need be true only while `watching`.
   */
  startsAtOnce(time: number, onNewConnection: boolean): boolean {
    if (this.queue.size > 0) return false;
    // New connections that follow each other with no idleness between have waited in the kernel.
    if (onNewConnection || time - this.caughtUpAt >= CAUGHT_UP_MS) {
      if (!this.hasIdled(time)) return false;
      this.caughtUpAt = time;
    }
    this.running++;
    return true;
  }

  /** @returns Nothing if the queue is full, and its connection already has a request there. */
  enqueue(waiter: LoopWaiter, seenAt: number): Ticket<LoopWaiter> | undefined {
    if (this.queue.full && this.pipelines.first(waiter.connection)) return undefined;
    const time = this.loop.now();
    const ticket = this.queue.add(waiter, seenAt);
    this.pipelines.add(waiter.connection, ticket);
    if (waiter.onNewConnection) this.slicer.onNewConnection();
    this.watchUntil = time + WATCH_MS;
    this.wake(time);
    return ticket;
  }

  /** A request has left the queue unstarted. Unless it is coming back, it is `lost`. */
  onLeft(ticket: Ticket<LoopWaiter>, lost: boolean): void {
    this.pipelines.remove(ticket.waiter.connection, ticket);
    if (this.queue.remove(ticket) && lost) this.queue.onLost(ticket, this.loop.now());
  }

  onEnded(request: Started, outcome: Outcome): void {
    this.running--;
    if (!this.watching || outcome === 'streaming') return;
    const { priority, arrivedAt, queuedMs, replyBy } = request;
    const { queue, afterStart, pacer, loop } = this;
    const time = loop.now();
    this.wake(time);
    const runMs = time - arrivedAt - queuedMs;
    const busyMs = Math.max(Math.min(runMs, time - this.idledAt), 0);
    pacer.onEnded(time);
    if (outcome === 'answered' && time < replyBy) {
      queue.onServed(priority);
      afterStart.onServed();
      pacer.onServed();
    } else if (busyMs > LONG_BUSY_MS) afterStart.onLost(arrivedAt, time);

    if (this.state === 'starting') return;
    // Without proof of overload, the delay may be slow I/O beside a job that keeps the loop busy.
    const proven = queue.isOverloaded(time) || afterStart.isProven(time);
    pacer.onResumed(proven ? busyMs / Math.max(replyBy - arrivedAt, 1) : 0);
    if (pacer.pacing && !this.slicer.accepting) loop.afterPromises(this.startMidTurn);
  }

  /** Whether the loop has been idle since this was last asked. */
  private hasIdled(time: number): boolean {
    const { lookedAt } = this;
    const totalMs = this.loop.idleMs();
    const idleMs = totalMs - this.idleMs;
    this.lookedAt = time;
    if (idleMs === 0) return false;
    this.idleMs = totalMs;
    // A long turn may lie between the idleness and this look, so it is taken to have come first.
    this.idledAt = Math.min(lookedAt + idleMs, time);
    this.pacer.onIdle(this.idledAt, idleMs);
    if (!this.pacer.pacing && time > (this.watchUntil ?? Infinity)) this.watchUntil = undefined;
    return true;
  }

  /** Makes sure that `onTurn` is called at the end of this turn. */
  private wake(time: number): void {
    if (this.state !== 'asleep') return this.slicer.onActivity(time);
    this.hasIdled(time);
    this.slicer.beginWait(time);
    this.state = 'awaitingTurn';
    this.loop.afterPoll(this.onTurn);
  }

  private readonly onTurn = (): void => {
    const time = this.loop.now();
    const leftMs = (this.queue.next(time)?.at ?? time) - time;
    const sliceMs = this.slicer.onTurn(time, this.queue.isOverloaded(time), leftMs);
    if (sliceMs === 0) return this.loop.afterPoll(this.onTurn);
    this.pacer.onSlice(time, this.queue.size);
    this.state = 'starting';
    this.sliceEndsAt = time + sliceMs;
    this.loop.afterPromises(this.step);
    for (let late; (late = this.queue.takeRefused(time));) late.waiter.refuse();
  };

  /** Starts one request. What it does after an `await` counts for the slice too. */
  private readonly step = (): void => {
    const { queue, pacer, loop } = this;
    const time = loop.now();
    const next = time < this.sliceEndsAt && pacer.waitMs(time) === 0 ? queue.next(time) : undefined;
    if (!next) return this.endSlice(time);
    loop.afterPromises(this.step);
    this.start(next, time);
  };

  /**
   * Starts a request when another ends. If many finish in one turn and none starts until its end, the
   * loop is idle during the I/O of the next ones.
   */
  private readonly startMidTurn = (): void => {
    const time = this.loop.now();
    const lagMs = MID_TURN_LAG * (time - this.slicer.waitingSince);
    const next = this.queue.next(time);
    if (!next || this.state !== 'awaitingTurn' || this.pacer.waitMs(time - lagMs) > 0) return;
    this.state = 'starting';
    this.loop.afterPromises(() => (this.state = 'awaitingTurn'));
    this.start(next, time);
  };

  private start(chosen: Ticket<LoopWaiter>, time: number): void {
    const { connection } = chosen.waiter;
    const ticket = this.pipelines.first(connection) ?? chosen;
    if (time >= ticket.waiter.deadline) return ticket.waiter.refuse();
    this.queue.start(ticket);
    this.pipelines.remove(connection, ticket);
    this.pacer.onStarted(time);
    this.running++;
    ticket.waiter.start();
  }

  private endSlice(time: number): void {
    const waitMs = this.pacer.waitMs(time);
    this.state = 'asleep';
    if (this.queue.size === 0) this.caughtUpAt = time;
    else if (waitMs === 0) this.wake(time);
    else if (!this.timerSet) {
      this.timerSet = true;
      this.loop.after(waitMs, this.onTimer);
    }
  }

  private readonly onTimer = (): void => {
    this.timerSet = false;
    this.wake(this.loop.now());
  };
}

/** One for the process, as there is one event loop. */
export const admission = processWide('admission', () => {
  const created = new Admission(eventLoop);
  track(created);
  return created;
});
