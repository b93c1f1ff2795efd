import type { IncomingMessage } from 'node:http';
import { passesAsHealthCheck } from '../../admission/health-check';
import { type Alarm, alarmAt, type Sleeper } from '../../deadline/alarm';
import { now } from '../../deadline/clock';
import type { Closing, Outliver } from '../../deadline/closing';
import { unreadWrites } from '../../deadline/connections';
import {
  getLookBackIndex,
  hasAnyDiskWrite,
  hasDiskWriteSince,
  watchDiskWrites,
} from '../../deadline/disk-writes';
import { CallerGoneError, DeadlineExceededError, type Limit } from '../../deadline/errors';
import { Scope, type Watcher } from '../../deadline/scope';
import type { Account, ServedRequest } from '../../deadline/served-request';
import { hasFailedByDeadline } from '../../deadline/shield';
import type { Priority } from '../../support/priority';
import { Spent } from '../../spent/spent';
import type { WriteKind } from '../../support/event-types';
import type { RequestSettings } from '../settings';
import { momentsOf, replyByOf, type RequestRecord } from './moments';
import { advanceToEnd, advanceToStart, isFinal, isOpen, type Phase } from './phases';

/** How long a handler that gave no promise stays stopped. Then a poller born in it may carry on. */
const UNSEEN_HANDLER_MS = 5000;

/** All that a caller says, but for its time. */
export interface Caller {
  readonly trusted: boolean;
  readonly graceMs: number;
  readonly writeUnderWay: boolean;
  readonly retryAttempt: number;
  readonly priority: Priority;
}

/** Whoever holds the request's `req` and `res`. Node has no event for what is asked of them here. */
export interface Owner extends Sleeper {
  readonly req: IncomingMessage;
  hasBegun(): boolean;
  hasEnded(): boolean;
  hasGoodStatus(): boolean;
  /** Work has been given up for lack of time, or of a caller. */
  onGivenUp(): void;
  onShed(): void;
  onRetriesExhausted(): void;
  onCalleeAccount(): void;
}

/** The record of one request, and its deadline. Every time that it gives comes from `momentsOf`. */
export class RequestScope extends Scope implements RequestRecord, ServedRequest, Outliver, Sleeper {
  readonly phase: Phase = 'arrived';
  arrivedAt: number;
  caller!: Caller;
  callerMs = Infinity;
  bodyMs = 0;
  disconnectedAt: number | undefined;
  abandoned = false;
  endedAt: number | undefined;
  /** Its response was seen to begin in time. */
  streamed = false;
  /** timebound has answered or dropped it. */
  answered = false;
  /** A deadline error has escaped its handler, which may be some milliseconds before it is stopped. */
  hasFailedOnDeadline = false;
  /** The whole milliseconds that it has waited for admission. */
  queuedMs = 0;
  /** How many of its handlers' promises are pending. Counted only once something is given up. */
  runningHandlers = 0;
  /** What the `priority` option has chosen. */
  chosenPriority: Priority | undefined;
  private healthCheck: boolean | undefined;
  private repliedAtEnd = false;
  private noted: { kind: WriteKind; graceMs: number } | undefined;
  /** While a write request's handler runs: the count of `unreadWrites` as it began. */
  private unreadBefore: number | undefined;
  /** The first sampling interval whose disk writes are evidence of this request's write. */
  private diskLookBackIndex = 0;
  private account: Spent | undefined;
  private alarm: Alarm | undefined;
  private closing: Closing | undefined;
  /** Not a property, so that no logger can follow it to the request's credentials. */
  #owner: Owner | undefined;

  /** @param seenAt When it met its first `deadline()`. */
  constructor(
    owner: Owner,
    public settings: RequestSettings,
    readonly isWrite: boolean,
    readonly seenAt: number,
  ) {
    super();
    this.#owner = owner;
    this.arrivedAt = seenAt;
  }

  get parent(): undefined {
    return undefined;
  }

  get request(): ServedRequest {
    return this;
  }

  get released(): boolean {
    return this.#owner === undefined;
  }

  get begun(): boolean {
    if (this.streamed) return true;
    return isOpen(this.phase) && this.phase !== 'unattended' && this.#owner?.hasBegun() === true;
  }

  get replied(): boolean {
    if (this.endedAt !== undefined) return this.repliedAtEnd;
    return this.begun && this.#owner?.hasGoodStatus() === true;
  }

  get acknowledgedAt(): number | undefined {
    return this.hasEnded() && this.replied ? (this.endedAt ?? now()) : undefined;
  }

  get isCancelled(): boolean {
    return this.hasFailedOnDeadline || (this.wasSeenExpired && this.stopped);
  }

  get isCallerTrusted(): boolean {
    return this.caller.trusted;
  }

  get callerGraceMs(): number | undefined {
    const { graceMs, writeUnderWay } = this.caller;
    return writeUnderWay || (this.isWrite && graceMs > 0) ? graceMs : undefined;
  }

  get writeGraceMs(): number {
    const unnotedMs = this.caller.writeUnderWay || this.assumesWrite() ? this.graceMs : 0;
    return Math.max(this.noted?.graceMs ?? 0, unnotedMs);
  }

  get writes(): boolean {
    return this.isWrite || this.caller.writeUnderWay || this.noted !== undefined;
  }

  get writeUnderWay(): boolean {
    return this.writeGraceMs > 0;
  }

  get write(): WriteKind | undefined {
    if (!this.writeUnderWay) return undefined;
    return this.noted?.kind ?? (this.caller.writeUnderWay ? 'seen' : 'assumed');
  }

  get replyBy(): number {
    return replyByOf(this);
  }

  get limit(): Limit {
    const { limitMs, streamLimitMs } = this.settings;
    const { callerMs } = this;
    if (streamLimitMs !== Infinity && this.begun) return { kind: 'stream', ms: streamLimitMs };
    const byCaller = callerMs <= limitMs && callerMs !== Infinity;
    return byCaller ? { kind: 'caller', ms: callerMs } : { kind: 'local', ms: limitMs };
  }

  get graceMs(): number {
    return this.settings.graceMs;
  }

  get earnedGraceMs(): number {
    return momentsOf(this).graceMs;
  }

  get retryAttempt(): number {
    return this.caller.retryAttempt;
  }

  get isHealthCheck(): boolean {
    return (this.healthCheck ??= passesAsHealthCheck(this.#owner?.req));
  }

  get priority(): Priority {
    if (this.isHealthCheck) return 'critical';
    return this.chosenPriority ?? this.caller.priority;
  }

  get spent(): Spent {
    if (!this.account) {
      this.account = new Spent();
      this.account.add('queue', this.queuedMs);
    }
    return this.account;
  }

  endsAt(): number {
    return this.settings.enforce && !this.hasEnded() ? momentsOf(this).toldAt : Infinity;
  }

  deadlineAt(): number {
    return this.settings.enforce && !this.isInert() ? momentsOf(this).workDueAt : Infinity;
  }

  stopsAt(): number {
    return this.settings.enforce ? momentsOf(this).stopsAt : Infinity;
  }

  override graceEndsAt(): number {
    return this.settings.enforce ? momentsOf(this).graceEndsAt : Infinity;
  }

  stepEndsAt(): number {
    return Infinity;
  }

  unenforced(): { endsAt: number; limit: Limit } | undefined {
    if (this.settings.enforce) return undefined;
    return { endsAt: momentsOf(this).workDueAt, limit: this.limit };
  }

  hasEnded(): boolean {
    return isFinal(this.phase) || (!this.answered && this.#owner?.hasEnded() === true);
  }

  isInert(): boolean {
    if (this.hasEnded()) return true;
    if (isOpen(this.phase) || this.runningHandlers > 0) return false;
    return this.stopsAt() + UNSEEN_HANDLER_MS <= now();
  }

  isStreaming(): boolean {
    return isOpen(this.phase) && this.begun && !this.hasEnded();
  }

  mayBeWriting(): boolean {
    const { enforce, assumeWrites } = this.settings;
    // Its first write may still be waiting in the queue of some driver's pool.
    const mayYetWrite = assumeWrites && (unreadWrites() > 0 || hasAnyDiskWrite());
    return enforce && this.writes && (mayYetWrite || !this.stopped);
  }

  outOfTime(service?: string): Error {
    this.#owner?.onGivenUp();
    const gone = this.phase === 'abandoned';
    const error = gone ? new CallerGoneError() : new DeadlineExceededError(this.limit);
    return this.raise(error, { request: this, service });
  }

  override noteWrite(kind: WriteKind = 'seen', graceMs = this.graceMs): void {
    const counts =
      kind === 'marked' || (this.writes && (kind === 'seen' || this.settings.assumeWrites));
    if (counts) this.recordWrite(kind, graceMs);
  }

  override noteCompletedWrite(): void {
    if (this.writes) return;
    // Under `enforce: false`, a write that ends after the deadline would have been cancelled.
    if (now() < (this.unenforced()?.endsAt ?? Infinity)) this.recordWrite('seen', this.graceMs);
  }

  noteShed(): void {
    this.#owner?.onShed();
  }

  noteRetriesExhausted(): void {
    this.#owner?.onRetriesExhausted();
  }

  noteCalleeAccount(callee: string, account: Account): void {
    this.spent.merge(callee, account);
    this.#owner?.onCalleeAccount();
  }

  override watch(watcher: Watcher): void {
    super.watch(watcher);
    if (!this.alarm && this.phase === 'ended') this.setAlarm();
  }

  /** Its headers have been read. Nothing can be due before its first limit. */
  open(): void {
    const at = Math.min(this.replyBy, this.arrivedAt + this.settings.streamLimitMs);
    this.alarm = alarmAt(this, at);
  }

  /** A handler is about to run. */
  start(): void {
    advanceToStart(this);
    watchDiskWrites();
    if (!this.isWrite || this.unreadBefore !== undefined) return;
    this.unreadBefore = unreadWrites();
    this.diskLookBackIndex = getLookBackIndex();
  }

  /** Has the closing of its server wait for its handler, which has lost its connection. */
  outlive(closing: Closing | undefined): void {
    this.closing = closing;
    closing?.outliving.add(this);
  }

  /** @param replied Whether the handler has replied with a status below 500. */
  end(replied: boolean): void {
    // What other requests send from now on says nothing about this one.
    if (this.assumesWrite()) this.noted ??= { kind: 'assumed', graceMs: this.graceMs };
    this.unreadBefore = undefined;
    this.repliedAtEnd = replied;
    this.endedAt = now();
    advanceToEnd(this);
    this.closing?.outliving.delete(this);
    this.releaseChildren();
    if (replied && this.isWatched && hasFailedByDeadline(this)) {
      this.visitWatchers((watcher) => watcher.onFallbackSent?.());
    }
    this.setAlarm();
  }

  /** Lets go of `req` and `res`, which a poller born in the request must not keep in memory. */
  release(): void {
    this.#owner = undefined;
  }

  onAlarm(): void {
    if (this.#owner) this.#owner.onAlarm();
    else this.check(now());
  }

  /** Stops its work if that is due, and sets the alarm for the next moment. @returns Whether it did. */
  check(time: number): boolean {
    const due = (this.wasSeenExpired || this.phase === 'ended') && this.stopsAt() <= time;
    if (due) this.stop();
    // A stream's handler commonly stops at the hang-up, and never ends its response.
    const { presumedEndedAt, awaitedUntil } = momentsOf(this);
    const gone = this.abandoned && this.runningHandlers === 0 && presumedEndedAt <= time;
    if (gone || awaitedUntil <= time) this.closing?.outliving.delete(this);
    this.setAlarm(time);
    return due;
  }

  /** @param after The moments up to this one have been dealt with. */
  setAlarm(after = -Infinity): void {
    this.alarm?.cancel();
    this.alarm = undefined;
    if (isFinal(this.phase) && !this.isWatched) return;
    const { replyBy, streamBy, answeredAt, stopsAt, presumedEndedAt, awaitedUntil } =
      momentsOf(this);
    const ahead = (at: number): number => (at > after ? at : Infinity);
    const next = Math.min(
      ahead(replyBy),
      ahead(streamBy),
      ahead(answeredAt),
      ahead(stopsAt),
      ahead(presumedEndedAt),
      ahead(awaitedUntil),
    );
    this.alarm = alarmAt(this, next, isOpen(this.phase) && this.settings.enforce);
  }

  private recordWrite(kind: WriteKind, graceMs: number): void {
    if (graceMs === 0 || isFinal(this.phase)) return;
    const { noted } = this;
    // A first write that comes after the deadline needs its grace as much as any.
    const isFirst = !noted && !this.assumesWrite();
    const lateMs = isFirst ? Math.max(now() - momentsOf(this).workDueAt, 0) : 0;
    this.noted = {
      kind: noted && noted.kind !== 'assumed' ? noted.kind : kind,
      graceMs: Math.max(noted?.graceMs ?? 0, lateMs + Math.max(graceMs, this.graceMs)),
    };
    if (this.wasSeenExpired) this.setAlarm();
  }

  private assumesWrite(): boolean {
    const { unreadBefore, settings } = this;
    if (unreadBefore === undefined || !settings.assumeWrites) return false;
    return unreadWrites() > unreadBefore || hasDiskWriteSince(this.diskLookBackIndex);
  }
}
