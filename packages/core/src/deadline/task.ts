// Work under a deadline. A call, a bulkhead's job, a checkout, a statement and a step are all tasks.
//
//   begin() ─▶ onBegin() ─▶ [ waitForSlot() ─▶ onSlot() ] ─▶ noteSent() ─▶ end()
//      └───────────┴───────────────┴─────────────────────────────┴─▶ giveUp() ─▶ onGivenUp()
//
// A subclass says how its work is started and how its caller hears of a failure. Work that must be
// cancelled first, or seen through, overrides `onStop`, and calls `report` and `end` when it knows.

import { AsyncResource } from 'node:async_hooks';
import type { CallFacts, CallRefusedEvent } from '../support/event-types';
import { events, type OwnPart } from '../support/events';
import { now } from './clock';
import { isCallerGone, isDeadlineExceeded, type Limit, limitNamedBy, withoutStack } from './errors';
import { isCancelledAtMargin, type MarginListener, MarginTimer } from './fallback-margin';
import { fewAtATime } from './few-at-a-time';
import { afterOneTurn } from './one-turn';
import { governing, type Scope, type Watcher } from './scope';
import type { ServedRequest } from './served-request';
import { provenanceOf, traceFailure } from './shield';

/** Something with room for only so many tasks at once. */
export interface SlotSource {
  /** A slot, if one is to be had without waiting. */
  take(scope: Scope | undefined): Claim | undefined;
  /** A place in the queue. `claimant` hears at most once, and only after this has returned. */
  enqueue(scope: Scope | undefined, claimant: Claimant): Claim;
}

/** A slot, or a place in the queue for one. */
export interface Claim {
  /** Gives up whichever it is. A second call does nothing. */
  release(): void;
}

export interface Claimant {
  /** How long before its deadline it is cancelled. */
  readonly fallbackMarginMs?: number;
  onTurn(): void;
  /** The queue is overloaded, and refuses work in `scope`. */
  onShed(scope: Scope): void;
}

/** By a scope's reason and a service. One stop may end tens of thousands of tasks in one turn. */
const namedErrors = new WeakMap<Error, Map<string, Error>>();

export abstract class Task implements CallFacts, Claimant, MarginListener, Watcher {
  startedAt = now();
  /** How often it has been sent. */
  attempt = 0;
  /** Whether it is waiting out the turn that comes before a refusal. */
  held = false;
  ended = false;
  /** Once it has come, the slot is the subclass's to release, since it may outlast the task. */
  protected slot: Claim | undefined;
  private queued = false;
  private reported = false;
  private stopsAtFirst = Infinity;
  private countedAs: string | undefined;
  private marginTimer: MarginTimer | undefined;
  private callerContext: AsyncResource | undefined;
  /** Set under `enforce: false`: whether the deadline would have kept it from being sent. */
  private wouldBeRefused: boolean | undefined;

  /**
   * @param scope The deadline that it obeys.
   * @param request The request that its time counts for, even if it obeys no deadline.
   */
  constructor(
    public scope: Scope | undefined,
    public request: ServedRequest | undefined = scope?.request,
  ) {}

  /** Its name in events and errors. */
  abstract get service(): string;

  /** It has joined its scope, which has time for it. */
  protected abstract onBegin(): void;

  /** It has ended with `error`. Called at most once, in the context that `keepContext` kept. */
  protected abstract onGivenUp(error: Error): void;

  /** Its wait has ended with a slot, and its scope still has time. */
  protected onSlot(): void {}

  get method(): string | undefined {
    return undefined;
  }

  get grantedMs(): number {
    return Math.max(this.stopsAtFirst - this.startedAt, 0);
  }

  get elapsedMs(): number {
    return now() - this.startedAt;
  }

  get fallbackMarginMs(): number {
    return this.marginTimer?.marginMs ?? 0;
  }

  /** Joins its scope. If that has no time left, the handler first gets a turn in which to end. */
  begin(): void {
    const stopsAt = this.scope?.stopsAt() ?? Infinity;
    if (!this.isTooLate(stopsAt)) return this.join(stopsAt);
    this.held = true;
    afterOneTurn(() => {
      this.held = false;
      if (this.ended) return;
      if (this.scope?.isInert()) {
        this.scope = governing(this.scope);
        this.request = this.scope?.request;
      }
      this.startedAt = now();
      this.join(this.scope?.stopsAt() ?? Infinity);
    });
  }

  /** Stops it if its scope is stopped by now, whether or not an alarm has said so yet. */
  stopIfDue(): boolean {
    const { scope } = this;
    if (!scope?.stopped) return false;
    this.onStop(withoutStack(() => scope.outOfTime(this.service)));
    return true;
  }

  /** Stops it if it would be a first write after the margin has cancelled other work. */
  stopIfWriteIsRefused(): boolean {
    const { scope } = this;
    return !!scope && isCancelledAtMargin(scope.request) && this.mayWrite && this.onMargin(scope);
  }

  onMargin(scope: Scope): boolean {
    this.onStop(withoutStack(() => scope.outOfTime(this.service)));
    return true;
  }

  /** From now on it obeys `scope`. Also watches again a scope that has earned a grace since it stopped. */
  obey(scope: Scope | undefined): void {
    this.scope?.unwatch(this);
    this.scope = scope;
    if (!this.ended) scope?.watch(this);
  }

  /** Its scope is stopped. */
  onStop(reason: Error): void {
    this.giveUp(this.named(reason));
  }

  /** Ends it with `error`, unless it has ended. @param limit What ran out, if `error` may not say. */
  giveUp(error: Error, limit?: Limit | 'queue'): void {
    if (this.ended) return;
    const waitedFor = this.queued ? (this.request ?? this.scope) : undefined;
    const tell = (): void => {
      traceFailure(this.request);
      this.inContext(this.onGivenUp, error);
    };
    this.inContext(this.report, error, limit);
    this.end();
    if (waitedFor) fewAtATime(waitedFor, tell);
    else tell();
  }

  /** The work is about to go out. Call it before noting a write, which may earn a grace. */
  noteSent(): void {
    if (this.attempt++ > 0 || this.wouldBeRefused === undefined) return;
    this.wouldBeRefused = now() >= this.stopsAtIfEnforced() - this.marginMs;
  }

  /** It takes no more time, and no longer obeys its scope. @returns Whether this call ended it. */
  end(): boolean {
    if (this.ended) return false;
    this.ended = true;
    this.scope?.unwatch(this);
    this.marginTimer?.cancel();
    if (this.countedAs !== undefined) this.request?.spent.end(this.countedAs);
    if (this.queued) this.slot?.release();
    if (this.wouldBeRefused !== undefined) this.inContext(this.reportUnenforced);
    return true;
  }

  onTurn(): void {
    this.inContext(this.useTurn);
  }

  onShed(scope: Scope): void {
    this.giveUp(
      withoutStack(() => scope.shed(this.service)),
      'queue',
    );
  }

  /** Publishes an event about it, if anyone listens. */
  protected publish(event: OwnPart<CallFacts>): void {
    if (!events.hasSubscribers) return;
    const { service, method, attempt, grantedMs, elapsedMs } = this;
    events.publish({ ...event, service, method, attempt, grantedMs, elapsedMs });
  }

  /** It was never sent. */
  protected publishRefusal(limit: CallRefusedEvent['limit'], enforced = true): void {
    this.publish({ type: 'call.refused', limit, enforced });
  }

  /** It was sent, and a limit ran out on it. */
  protected publishExpiry({ kind, ms }: Limit, enforced = true): void {
    this.publish({ type: 'call.expired', limit: kind, limitMs: ms, enforced });
  }

  /** The name of its time in `spent`, if it is counted there. */
  protected get spentAs(): string | undefined {
    return this.service;
  }

  /** Whether it has events. Asked only when there is one to publish. */
  protected get hasEvents(): boolean {
    return true;
  }

  /** Whether a deadline would end it once it has been sent. */
  protected get cancellable(): boolean {
    return true;
  }

  /** Whether sending it may change data. */
  protected get mayWrite(): boolean {
    return false;
  }

  /** It is not sent within this much of its deadline, and is given up half-way through it. */
  protected get marginMs(): number {
    return 0;
  }

  /** How far past the deadline it may run, as things stand. */
  protected get graceMs(): number {
    return this.request?.earnedGraceMs ?? 0;
  }

  /** Whether it may be refused or cut short, in a scope that is stopped at `stopsAt`. */
  protected isTooLate(stopsAt: number): boolean {
    return stopsAt <= this.startedAt || isCancelledAtMargin(this.scope?.request);
  }

  /** Has `onMargin` called ahead of its request's deadline, with `share` of the margin left. */
  protected startMarginTimer(startedAt = this.startedAt, share = 1): void {
    this.cancelMarginTimer();
    if (this.scope?.request) this.marginTimer = new MarginTimer(this, startedAt, share);
  }

  protected cancelMarginTimer(): void {
    this.marginTimer?.cancel();
  }

  /** Takes a slot if one is free. */
  protected takeSlot(slots: SlotSource): boolean {
    this.slot = slots.take(this.scope);
    return this.slot !== undefined;
  }

  /** Waits until `onSlot`, unless it is shed or stopped first. */
  protected waitForSlot(slots: SlotSource): void {
    this.keepContext();
    this.queued = true;
    this.slot = slots.enqueue(this.scope, this);
  }

  /** Keeps the present async context for `inContext`. It is not free, so a task has to ask. */
  protected keepContext(): void {
    this.callerContext ??= new AsyncResource('timebound.task');
  }

  /** Calls `fn` on this task, in the context that was kept, if one was. */
  protected inContext<Args extends unknown[], Result>(
    fn: (this: this, ...args: Args) => Result,
    ...args: Args
  ): Result {
    const { callerContext } = this;
    return callerContext ? callerContext.runInAsyncScope(fn, this, ...args) : fn.apply(this, args);
  }

  /** A scope's reason names no work. This error does, should another request be waiting for it. */
  protected named(reason: Error): Error {
    const { service } = this;
    const scope = governing(this.scope);
    if (!scope || provenanceOf(reason)?.service === service) return reason;
    const known = namedErrors.get(reason) ?? new Map<string, Error>();
    const error = known.get(service) ?? withoutStack(() => scope.outOfTime(service));
    namedErrors.set(reason, known.set(service, error));
    return error;
  }

  /** Publishes its one event, if `error` is a deadline's or a hang-up's: a signal can stop it too. */
  protected report(error: Error, limit?: Limit | 'queue'): void {
    if (this.reported || !this.hasEvents) return;
    this.reported = true;
    const ranOut = limit ?? limitNamedBy(error) ?? (governing(this.scope) ?? this.scope)?.limit;
    if (ranOut === 'queue') this.publishRefusal('queue');
    else if (this.attempt === 0 && isCallerGone(error)) this.publishRefusal('disconnect');
    else if (!ranOut || !isDeadlineExceeded(error)) return;
    else if (this.attempt === 0) this.publishRefusal(ranOut.kind);
    else this.publishExpiry(ranOut);
  }

  private join(stopsAt: number): void {
    const { scope, request } = this;
    this.stopsAtFirst = stopsAt;
    if (request?.unenforced()) {
      this.wouldBeRefused = false;
      this.stopsAtFirst = Math.min(stopsAt, this.stopsAtIfEnforced());
    }
    if (scope && stopsAt <= this.startedAt) return this.onStop(scope.outOfTime(this.service));
    if (request) this.countedAs = this.spentAs;
    if (this.countedAs !== undefined) request?.spent.begin(this.countedAs, this.startedAt);
    scope?.watch(this);
    this.onBegin();
  }

  private useTurn(): void {
    // On a busy loop, a slot may be freed before the alarm for a deadline that has passed.
    if (this.stopIfDue()) return;
    this.queued = false;
    this.onSlot();
  }

  private stopsAtIfEnforced(): number {
    const unenforced = this.scope?.request?.unenforced();
    return unenforced ? unenforced.endsAt + this.graceMs : Infinity;
  }

  /** Under `enforce: false`, publishes what the deadline would have done to it, once. */
  protected reportUnenforced(): void {
    const { wouldBeRefused } = this;
    if (wouldBeRefused === undefined) return;
    this.wouldBeRefused = undefined;
    // A handler that has ended was not waiting for it, so it would have been left alone.
    const limit = governing(this.scope)?.request?.unenforced()?.limit;
    if (!limit || this.attempt === 0 || this.reported || !this.hasEvents) return;
    if (wouldBeRefused) this.publishRefusal(limit.kind, false);
    else if (this.cancellable && now() >= this.stopsAtIfEnforced() - this.marginMs / 2) {
      this.publishExpiry(limit, false);
    }
  }
}
