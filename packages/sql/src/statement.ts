import {
  type Alarm,
  alarmAt,
  hasFailedWork,
  now,
  type Scope,
  type ServedRequest,
  Task,
} from '../../core/src/resource';
import { catchCallbackError } from './callback-errors';
import { Cancellation } from './cancellation';
import { outcomeUnknown, ownCopyOf } from './errors';
import { ANSWER_MS, type Link } from './link';
import { isSingleSelect, readText, type Traits } from './text/dialect';
import { type Effect, effectOf, type Standing } from './text/effect';

const UNANSWERED = 'the database has not answered, so the statement may still take effect';

/** What a statement needs from the loan that runs it. */
export interface Runner {
  /** Whether the deadline under which the connection was asked for is stopped. */
  readonly borrowerIsStopped: boolean;
  /** Whether other requests may use the connection, so that no deadline applies to it. */
  readonly isShared: boolean;
  /** Whether any statement on the connection since its checkout may have changed data. */
  readonly mayHaveChangedData: boolean;
  /** Whether the statement that is running obeys `scope`. */
  runsStatementOf(scope: Scope | undefined): boolean;
  /** The time of a statement that has not been sent is up. */
  stopWaiting(statement: Statement, reason: Error): void;
  /** A statement may be over, or ready to be sent. */
  advance(): void;
  /** The borrower's callback threw on `reason`, so it may never release the connection. */
  onCallbackError(reason: Error): void;
  /** Closes the connection. */
  close(reason: Error): void;
}

/** Whom a statement is for. */
export interface Issuer {
  readonly runner: Runner;
  /** The deadline that it obeys. */
  readonly scope: Scope | undefined;
  /** The request that its time and its writes count for, even if it obeys no deadline. */
  readonly request: ServedRequest | undefined;
}

/**
 * One text that a borrower has asked to run. A driver's subclass sends it and tells its caller.
 *
 * A cancel races the statement, so it is the server's answer that settles one that is stopped: it may
 * yet succeed, and commit.
 */
export abstract class Statement<Via extends Link = Link> extends Task implements Standing {
  /** The one that waits behind it. */
  next: Statement | undefined;
  waited = false;
  /** Whether the time of its borrower was up too when it was stopped. */
  stoppedWithBorrower = false;
  /** Whether it was stopped ahead of its request's deadline, which its borrower shares. */
  stoppedAtMargin = false;
  /** Where the connection stood when it was sent, or until then, when it was asked for. */
  inTransaction = false;
  autocommits = true;
  /** Whether the server has said all that it will about it. */
  answered = false;
  /** Whether that included an error. */
  failed = false;
  /** Why it was stopped, if that came after it was sent. */
  stopReason: Error | undefined;
  /** Why it fails, if timebound is the cause. */
  interruption: Error | undefined;
  /** What it has failed with. */
  error: Error | undefined;
  cancellation: Cancellation | undefined;
  private readonly runner: Runner;
  private alarm: Alarm | undefined;
  private knownTraits: Traits[] | undefined;

  constructor(
    protected link: Via,
    { runner, scope, request }: Issuer,
  ) {
    super(scope, request);
    this.runner = runner;
    this.keepContext();
  }

  /** Its text, or `undefined` if that cannot be known. It does not change once it has been sent. */
  abstract get sql(): string | undefined;

  /** Hands it to the driver. */
  protected abstract submit(): void;

  /** Tells its caller of `error`, or without one, of success with no rows. */
  protected abstract settle(error?: Error): void;

  get service(): string {
    return this.link.service;
  }

  /** One that a failed loan refuses has never looked at its deadline. */
  override get grantedMs(): number {
    return this.attempt > 0 || this.waited ? super.grantedMs : 0;
  }

  /** Whether its caller may use the connection even after its failure, as a cursor's does. */
  get holdsConnection(): boolean {
    return false;
  }

  /** Whether it only cleans up, as a `ROLLBACK` does. An `UNLOCK TABLES` that commits does more. */
  get tidies(): boolean {
    const { traits } = this;
    const allTidy = traits.length > 0 && traits.every((one) => one.includes('tidies'));
    return allTidy && this.effect !== 'commits';
  }

  get commits(): boolean {
    return this.effect === 'commits';
  }

  get traits(): Traits[] {
    return (this.knownTraits ??= this.readTraits());
  }

  /** It has to wait for the statements ahead of it. */
  onQueued(): void {
    this.waited = true;
    if (!this.ended) this.startMarginTimer();
  }

  send(link: Via): void {
    this.link = link;
    this.inTransaction = link.inTransaction;
    this.autocommits = link.autocommits;
    this.noteSent();
    if (!this.ended) this.startMarginTimer(this.waited ? now() : this.startedAt);
    // From now, not from its answer: the request's other writes must not be refused in the meantime.
    if (this.countsAs('writes') || this.countsAs('commits')) this.request?.noteWrite('seen');
    // No deadline rolls back a shared connection's transaction, so it must be allowed to complete.
    else if (this.runner.isShared && this.changesData) this.request?.noteWrite('assumed');
    try {
      if (this.waited) this.inContext(this.submit);
      else this.submit();
    } catch (error) {
      // If it had to wait, its caller is no longer on the stack.
      process.nextTick(() => this.fail(error as Error));
    }
  }

  /** The driver has read the last of the server's answer, and has yet to tell the caller. */
  onAnswered(): void {
    this.answered = true;
    this.cancellation?.end();
    this.cancellation?.withdraw();
    if (this.failed) return;
    if (this.countsAs('doubtful')) this.request?.noteWrite('assumed');
    const owner = this.runner.isShared ? this.request : this.scope;
    if (this.request?.writes === false && this.hasWritten()) owner?.noteCompletedWrite();
  }

  override onStop(reason: Error): void {
    if (this.stopReason) return;
    this.stoppedWithBorrower ||= this.runner.borrowerIsStopped;
    if (this.attempt === 0) return this.runner.stopWaiting(this, reason);
    this.stopReason = reason;
    if (this.cancellable) return this.cancel(reason);
    // A cancel could end a commit's wait for a standby, or come between two commits of a procedure.
    this.cutAt(Math.max(now() + ANSWER_MS, this.graceEndsAt()), reason, UNANSWERED);
  }

  override onMargin(scope: Scope): boolean {
    const isSent = this.attempt > 0;
    if (this.isSettledOrStopped || this.tidies || (isSent && !this.cancellable)) return false;
    // The statement ahead of it has a timer of its own, and its outcome decides.
    if (!isSent && this.runner.runsStatementOf(scope)) return false;
    this.stoppedAtMargin = true;
    super.onMargin(scope);
    this.rejectIfRead();
    return true;
  }

  /** A step keeps no margin, and gives a task that fails at its timeout one turn for a fallback. */
  onStepOver(reason: Error): boolean {
    if (this.isSettledOrStopped || !this.isRead) return false;
    this.onStop(reason);
    this.rejectIfRead();
    return true;
  }

  override end(): boolean {
    this.alarm?.cancel();
    this.cancellation?.end();
    return super.end();
  }

  /** Names the error to report in place of whatever the driver is about to say. */
  blame(error: Error): void {
    if (this.interruption) return;
    this.interruption = error;
    this.inContext(this.report, error);
  }

  /** Fails it, whatever the server goes on to say. */
  interrupt(error: Error): void {
    this.blame(error);
    this.fail(error);
  }

  /** Fails it with the driver's `error`, unless another is to blame. Only the first call counts. */
  fail(error: Error): void {
    if (this.error) return;
    const { interruption } = this;
    this.error = interruption ? ownCopyOf(interruption, this.service) : error;
    // The loan ends with this, which is all that a clean-up asks for. An error would skip a `release`.
    const isDone = interruption && !this.holdsConnection && this.tidies;
    const given = isDone ? undefined : this.error;
    const threw = this.inContext(catchCallbackError, given, () => this.settle(given), this.request);
    if (threw) this.runner.onCallbackError(interruption ?? error);
    this.runner.advance();
  }

  /** Calls `answer`, which gives a result to the app's callback, in the caller's async context. */
  protected deliver<Args extends unknown[]>(answer: (...args: Args) => void, ...args: Args): void {
    const { request } = this;
    if (!request || !hasFailedWork(request)) return this.inContext(answer, ...args);
    const callback = (): void => answer.apply(this, args);
    const threw = this.inContext(catchCallbackError, undefined, callback, request);
    if (threw) this.runner.onCallbackError(request.outOfTime());
  }

  protected readTraits(): Traits[] {
    return readText(this.sql, this.link.dialect);
  }

  /**
   * The driver's own timeout has run out, and the driver has only stopped waiting. The statement would
   * run on, and hold up the ROLLBACK that comes next.
   */
  protected onDriverTimeout(error: Error): void {
    if (this.scope && !this.ended && !this.interruption) this.onStop(error);
  }

  /** Ends a running statement whose time is up. */
  protected cancel(reason: Error): void {
    this.cutAt(now() + ANSWER_MS, reason, UNANSWERED);
    if (!this.answered)
      this.cancellation = new Cancellation(this.link, () => this.runner.advance());
  }

  protected cutAt(at: number, reason: Error, doubt?: string): void {
    this.alarm = alarmAt({ onAlarm: () => this.cut(reason, doubt) }, at);
  }

  /** Closes the connection under it. @param doubt Why its outcome is unknown, if it is. */
  protected cut(reason: Error, doubt?: string): void {
    if (!this.answered && !this.failed) this.blame(doubt ? outcomeUnknown(reason, doubt) : reason);
    this.runner.close(reason);
  }

  protected graceEndsAt(): number {
    return this.scope?.graceEndsAt() ?? 0;
  }

  protected get effect(): Effect {
    return effectOf(this.traits, this, this.link.dialect.textIsAtomic);
  }

  /** Its checkout has waited for the handler to end already. A second wait would let a write through. */
  protected override isTooLate(stopsAt: number): boolean {
    return stopsAt <= this.startedAt;
  }

  protected override get mayWrite(): boolean {
    return this.effect !== 'none';
  }

  protected override get cancellable(): boolean {
    return this.effect !== 'commits';
  }

  protected override get hasEvents(): boolean {
    return !this.tidies;
  }

  protected onBegin(): void {
    this.runner.advance();
  }

  protected onGivenUp(error: Error): void {
    this.interruption = error;
    process.nextTick(() => this.fail(error));
  }

  /** Whether its success has changed data for good. The commit of a read-only transaction has not. */
  private hasWritten(): boolean {
    if (isSingleSelect(this.sql)) return false;
    const { effect } = this;
    return effect === 'writes' || (effect === 'commits' && this.runner.mayHaveChangedData);
  }

  /** The text is read only for a write request that has no pending write yet. */
  private get changesData(): boolean {
    const { request } = this;
    if (!request?.writes || request.writeUnderWay) return false;
    return this.traits.some((traits) => traits.includes('changes'));
  }

  private get isSettledOrStopped(): boolean {
    return this.answered || this.failed || !!(this.error ?? this.stopReason ?? this.interruption);
  }

  /** Whether it is running, and nothing of it outlasts the rollback that follows its failure. */
  private get isRead(): boolean {
    return this.attempt > 0 && !this.mayWrite && !this.tidies && !this.holdsConnection;
  }

  /** The outcome of a read is of no consequence, and a cancel may take longer than the margin. */
  private rejectIfRead(): void {
    if (this.stopReason && this.isRead) this.interrupt(this.stopReason);
  }

  /** The text is read only for a request to which a write would make a difference. */
  private countsAs(effect: Effect): boolean {
    const { request } = this;
    return !!request?.writes && request.write !== 'seen' && this.effect === effect;
  }
}
