// A loan is one stay of a connection outside its pool. Its statements have the connection one at a
// time, and wait here rather than in the driver, so a cancel can hit no other statement and a stopped
// one is never sent.
//
//   open ───────────────────────▶ ended   at release: the connection is passed on
//     └─▶ failed ───────────────▶ ended   closed
//           └─▶ resetting ──────▶ ended   passed on if it has been released by now, or else closed
//
// It fails when a deadline has stopped a statement, in a transaction or with the borrower out of time.
// Those after it may depend on that one (a COMMIT), so they fail too. Its place in the pool is then
// freed even without a release, which much code skips after an error. If another request then uses the
// client, it was being kept on purpose, and the loan is renewed on another connection:
// ended ─▶ renewing ─▶ open.

import { withoutDeadline } from '../../core/src';
import {
  type Alarm,
  alarmAt,
  context,
  governing,
  hasFailedByDeadline,
  hasFailedWork,
  isCancelledAtMargin,
  isConnectionCallback,
  isExemptFromDeadline,
  noteOwnerlessWrite,
  now,
  type Scope,
  type ServedRequest,
  setImmediate,
  type Watcher,
} from '../../core/src/resource';
import { Footprint } from './footprint';
import { ANSWER_MS } from './link';
import { type MayBeLoose, noteIfLoose } from './loose-transaction';
import type { Issuer, Runner, Statement } from './statement';
import { readText } from './text/dialect';
import { effectOf } from './text/effect';

/** Gives a connection back. With an error or `true`, the pool drops it. */
export type Release = (broken?: Error | boolean) => void;

/** A driver's connection, which routes its statements and the server's answers to its loan. */
export interface Session extends MayBeLoose {
  /** A connection that we have closed keeps its last loan, which deals with what comes late. */
  loan: Loan | undefined;
}

/** A connection that is out of its pool. */
export interface Lease {
  readonly session: Session;
  /** The deadline under which it was asked for. */
  readonly scope: Scope | undefined;
  giveBack(broken?: Error | boolean): void;
  /** Asks the pool for a connection to stand in for this one. */
  renew(done: (outcome: Lease | Error) => void): void;
}

type LoanPhase = 'open' | 'failed' | 'resetting' | 'ended' | 'renewing';

export class Loan implements Runner, Watcher {
  readonly footprint = new Footprint();
  private running: Statement | undefined;
  private session: Session;
  private phase: LoanPhase = 'open';
  /** What the borrower's statements fail with, once the loan has. */
  private reason: Error | undefined;
  /** What it would have failed with, but for a grace. It does so once it has been idle for one. */
  private deferredReason: Error | undefined;
  /** The statements that wait, linked by `next`. */
  private first: Statement | undefined;
  private last: Statement | undefined;
  private latest: Statement | undefined;
  private released = false;
  private broken: Error | boolean | undefined;
  /** Whether other requests may use the client, so that no request's deadline applies to it. */
  private shared = false;
  /** Whether the connection must never be passed on. */
  private spoiled = false;
  /** Whether we have ended a transaction that the borrower still takes to be open. */
  private owesRollback = false;
  /** The deadline that the open transaction obeys between two statements. */
  private idleScope: Scope | undefined;
  /** The request whose cancellation would leave the open transaction incomplete. */
  private transactionOwner: ServedRequest | undefined;
  private alarm: Alarm | undefined;
  /** Whether its borrower has waited for nothing since it heard of its latest statement. */
  private isPrompt = false;
  /** Whether an open transaction goes back to the pool with the connection. */
  private leavesOpen = false;
  /** Whether an earlier statement of the borrower's own code has been failed by a deadline. */
  private wasInterrupted = false;
  /** Whether the connection was checked out by a fallback, after other work had been cancelled. */
  private readonly isForFallback: boolean;

  constructor(private lease: Lease) {
    this.session = lease.session;
    this.session.loan = this;
    const request = lease.scope?.request;
    this.isForFallback = hasCancelledWork(request) || hasFailedByDeadline(request);
  }

  get hasWaiting(): boolean {
    return this.first !== undefined;
  }

  get borrowerIsStopped(): boolean {
    return !this.shared && this.lease.scope?.stopped === true;
  }

  get isShared(): boolean {
    return this.shared;
  }

  get mayHaveChangedData(): boolean {
    return this.footprint.mayHaveChangedData(this.session.dialect);
  }

  /** The statement that `session` is running. A closed one's loan may have moved to another. */
  runningOn(session: Session): Statement | undefined {
    return session === this.session ? this.running : undefined;
  }

  /** Whom a statement that `asker` is given now is for. If nobody, the driver is to run it as it is. */
  issuerOf(sql: string | undefined, asker: Session): Issuer | undefined {
    const carried = context.getStore();
    const ambient = governing(carried) ?? this.inherited(carried);
    const own = this.lease.scope?.request;
    if (ambient?.request && ambient.request !== own) this.share();
    this.session.loose?.onStatement(sql);
    const scope = this.session.loose || (this.shared && ambient?.request) ? undefined : ambient;
    const request = ambient?.request ?? (this.shared ? undefined : own);
    if (!ambient && isConnectionCallback() && this.mayWrite(sql)) noteOwnerlessWrite();
    if (scope || isExemptFromDeadline()) this.transactionOwner = scope?.request;

    const isFree = this.phase === 'open' && asker === this.session && !this.running && !this.first;
    const mustWatch = scope || hasCancelledWork(this.transactionOwner);
    if (mustWatch || !isFree || (request && !this.session.pipelines)) {
      return { runner: this, scope, request };
    }
    this.footprint.add(sql);
    this.footprint.settle();
    this.stopWatching();
    return undefined;
  }

  add(statement: Statement): void {
    this.isPrompt = true;
    this.wasInterrupted ||= !!(this.latest?.scope && this.latest.interruption);
    this.latest = statement;
    statement.inTransaction = this.reason ? this.owesRollback : this.session.inTransaction;
    // A client that we closed has been released since, and another's statements may be running.
    if (this.phase === 'ended') this.reason ??= new Error('The connection has been released');
    if (this.reason && !this.isRenewedBy(statement)) return this.refuse(statement, this.reason);
    if (this.last) this.last.next = statement;
    else this.first = statement;
    this.last = statement;
    statement.begin();
    if (this.running !== statement) statement.onQueued();
    if (this.phase === 'ended') this.renew();
  }

  /** The borrower's `release`. Only the first call counts. */
  readonly release: Release = (given) => {
    if (this.released) return;
    const { latest } = this;
    this.released = true;
    // A pool's own `query` passes every error on, but ours say nothing against the connection.
    this.broken = latest?.interruption && given === latest.error ? undefined : given;
    if (this.phase === 'ended' || this.phase === 'renewing') return;
    if (!this.lease.scope && !latest) return this.end(this.broken);
    if (this.broken && this.phase === 'open' && !this.isStopping()) return this.end(this.broken);

    this.spoiled ||= this.mayBeUsedAfterRelease();
    this.leavesOpen = this.session.inTransaction && this.meansToLeaveOpen();
    this.advance();
  };

  /** From now on, no request's deadline applies to the client. */
  share(): void {
    if (this.shared) return;
    this.shared = true;
    if (this.running?.scope?.request) this.running.obey(undefined);
    for (let statement = this.first; statement; statement = statement.next) {
      if (statement.scope?.request) statement.obey(undefined);
    }
  }

  runsStatementOf(scope: Scope | undefined): boolean {
    return !!this.running && this.running.scope === scope;
  }

  stopWaiting(statement: Statement, reason: Error): void {
    // If the one ahead beats its cancel and commits, their deadline gains the grace.
    if (this.runsStatementOf(statement.scope)) return;
    // It keeps its place, so that those ahead of it run before the loan fails.
    statement.giveUp(reason);
  }

  onCallbackError(reason: Error): void {
    if (!this.released && !this.shared) this.fail(reason);
  }

  /** Does whatever was waiting for the server to be done with the previous statement. */
  advance(): void {
    while (this.phase !== 'ended' && this.phase !== 'renewing') {
      if (!this.session.isReady || !this.endRunning()) return;
      const next = this.phase === 'open' ? this.first : undefined;
      if (!next) return this.onDrained();
      if (next.held && !this.session.lost) return;
      this.first = next.next;
      if (!this.first) this.last = undefined;
      next.next = undefined;
      this.start(next);
    }
  }

  /**
   * A transaction is stopped between two statements. Its handler may be relying on its locks, and learns
   * of a rollback only from its next statement, so it stays open until the end of the grace.
   */
  onStop(reason: Error): void {
    const scope = this.idleScope;
    // A write that is being seen through may have longer, even once its step and handler have ended.
    const stopsAt = (): number => ifKnown(scope?.stopsAt()) || ifKnown(scope?.request?.stopsAt());
    this.failAt(scope?.graceEndsAt() ?? 0, reason, stopsAt);
  }

  /** A `catch` that sent the fallback may have skipped the release, which no deadline will make up for. */
  onFallbackSent(): void {
    const request = this.lease.scope?.request;
    if (!request || this.isForFallback || this.shared) return;
    this.failAt(now() + Math.max(request.graceMs, ANSWER_MS), request.outOfTime(), () => 0);
  }

  /** @param reason What the borrower's statements fail with from now on, in place of the driver's error. */
  close(reason: Error | undefined): void {
    if (this.phase === 'ended') return;
    if (reason) this.fail(reason);
    this.session.close(() => this.end(reason ?? (this.broken || true)));
    if (this.first) this.renew();
  }

  /**
   * If the borrower's code has not received the deadline error, then a timeout, a 'finish' listener or a
   * parallel branch is releasing the client, and that code may send another statement. A statement with
   * no scope may be such a listener's, so its outcome is no evidence.
   */
  private mayBeUsedAfterRelease(): boolean {
    const { latest, lease } = this;
    if (this.session.loose) return false;
    const isCancelled = !this.isForFallback && hasCancelledWork(lease.scope?.request);
    if (!isCancelled && !this.latestScope?.stopped) return false;
    const isInCallback = latest?.answered && (latest === this.running || latest.stopReason);
    return !this.wasInterrupted && !(latest?.scope && (latest.interruption ?? isInCallback));
  }

  private get latestScope(): Scope | undefined {
    return this.session.loose ? undefined : (this.latest?.scope ?? this.lease.scope);
  }

  /**
   * Whether a borrower that releases in mid-transaction does as `pool.query('BEGIN')` does. Any other
   * may have met an error of ours, and have no ROLLBACK for it.
   */
  private meansToLeaveOpen(): boolean {
    const { latest, latestScope } = this;
    if (this.session.loose) return true;
    const hasJustBegun = this.isPrompt && latest?.answered === true && !latest.inTransaction;
    return hasJustBegun && !latestScope?.stopped && !hasFailedWork(latest.request);
  }

  /** In `pool.query(sql); res.end()` the statement comes after the reply, but was begun before it. */
  private inherited(carried: Scope | undefined): Scope | undefined {
    return !this.latest && carried === this.lease.scope && !carried?.stopped ? carried : undefined;
  }

  private mayWrite(sql: string | undefined): boolean {
    const { dialect } = this.session;
    return effectOf(readText(sql, dialect), this.session, dialect.textIsAtomic) !== 'none';
  }

  /** Whether a deadline has stopped a statement that is still here. */
  private isStopping(): boolean {
    let statement = this.first;
    while (statement && !statement.interruption) statement = statement.next;
    return !!(statement ?? this.running?.stopReason);
  }

  private start(statement: Statement): void {
    // It may be stopped by now, or may have been and have gained the grace since.
    if (statement.waited && !statement.stopIfDue()) statement.obey(statement.scope);
    if (!statement.ended) {
      statement.inTransaction = this.session.inTransaction;
      statement.stopIfWriteIsRefused();
    }
    if (statement.interruption) return this.onInterrupted(statement, statement.interruption);
    const cancellation = this.checkCommit(statement);
    if (cancellation) return this.fail(cancellation, statement);
    this.stopWatching();
    this.running = statement;
    this.footprint.add(statement.sql);
    statement.send(this.session);
  }

  /**
   * Middleware may commit from a 'finish' listener or a `finally` block, where no deadline applies. If
   * the request was cancelled between two of its statements, that would commit only some of them.
   *
   * @returns The error with which to refuse `statement`, if it is such a commit.
   */
  private checkCommit(statement: Statement): Error | undefined {
    if (statement.scope) return undefined;
    if (!this.session.inTransaction || this.shared) this.transactionOwner = undefined;
    const owner = this.transactionOwner;
    return hasCancelledWork(owner) && statement.commits ? owner?.outOfTime() : undefined;
  }

  /** Ends the running statement if it is over. Returns whether none is running. */
  private endRunning(): boolean {
    const { running, session } = this;
    if (!running) return true;
    const { cancellation, scope, stopReason, interruption } = running;
    // Another library's wrapper may not have handed the statement to the driver yet.
    const isOver = (running.answered || running.error) && !cancellation?.inFlight;
    if (!isOver && !session.lost) return false;

    running.end();
    this.running = undefined;
    this.spoiled ||= !!cancellation?.mayStillHit;
    if (session.inTransaction) this.watch(scope);
    else if (!running.failed) this.footprint.settle();
    if (session.inTransaction && !running.inTransaction)
      setImmediate(() => (this.isPrompt = false));
    // Some proxies answer a cancel by closing the connection.
    if (stopReason && session.lost) this.fail(stopReason);
    else if (interruption) this.onInterrupted(running, interruption);
    return true;
  }

  private onInterrupted(statement: Statement, reason: Error): void {
    const holdsConnection = statement.attempt > 0 && statement.holdsConnection;
    // A limit on one step, as in `retry()`, leaves the borrower time for another statement. One that was
    // stopped has time again only by a grace, though a step also ceases to read as stopped when it ends.
    const wasStopped = statement.stoppedWithBorrower && !this.shared;
    const hasGrace = !!this.lease.scope?.request?.earnedGraceMs;
    const hasTime =
      !statement.stoppedAtMargin && !this.borrowerIsStopped && (!wasStopped || hasGrace);
    const goesOn = hasTime && !this.session.inTransaction && !holdsConnection && !statement.tidies;
    this.spoiled ||= goesOn || holdsConnection;
    if (!goesOn) this.fail(reason, statement);
    else if (wasStopped) this.deferredReason = reason;
  }

  /**
   * The borrower's next statement, or its release, calls this off.
   *
   * @param putOffTo Gives a moment that it must not fail before. That may move either way.
   */
  private failAt(at: number, reason: Error, putOffTo: () => number): void {
    const onAlarm = (): void => {
      const until = putOffTo();
      if (until > now()) return this.failAt(Math.min(until, now() + ANSWER_MS), reason, putOffTo);
      this.fail(reason);
      this.advance();
    };
    this.alarm?.cancel();
    this.alarm = alarmAt({ onAlarm }, at);
  }

  /** Waits for its borrower's time to be over, and for a grace in which it is not used. */
  private failWhenIdle(reason: Error): void {
    const { scope } = this.lease;
    const request = scope?.request;
    // Writes in `withoutDeadline` may go on past the request's own grace.
    let usedAt = now();
    this.failAt(usedAt, reason, () => {
      // A stream has no known end, so it counts as use until the next look.
      if (request?.isStreaming()) usedAt = now() + ANSWER_MS;
      const idleUntil = usedAt + (request?.graceMs ?? 0);
      return Math.max(idleUntil, ifKnown(request?.graceEndsAt()), ifKnown(scope?.stopsAt()));
    });
  }

  private watch(scope: Scope | undefined): void {
    this.idleScope = scope;
    if (scope?.stopped) this.onStop(scope.outOfTime());
    else scope?.watch(this);
  }

  private stopWatching(): void {
    this.idleScope?.unwatch(this);
    this.alarm?.cancel();
    this.idleScope = this.alarm = undefined;
  }

  private fail(reason: Error, culprit?: Statement): void {
    if (this.phase !== 'open') return;
    this.phase = 'failed';
    this.reason = reason;
    this.owesRollback = this.session.inTransaction;
    this.stopWatching();
    if (culprit) this.refuse(culprit, reason);
    for (const statement of this.takeWaiting()) this.refuse(statement, reason);
  }

  private refuse(statement: Statement, reason: Error): void {
    const { traits } = statement;
    if (traits.at(-1)?.includes('rollsBack')) this.owesRollback = false;
    // A SET is told that it has succeeded, so the loan must not go on without it.
    const sets = traits.some((one) => one.includes('sets') || one.includes('keeps'));
    if (sets) this.footprint.add(undefined);
    if (statement.attempt === 0) statement.giveUp(reason);
  }

  private takeWaiting(): Statement[] {
    const waiting: Statement[] = [];
    for (let statement = this.first; statement; statement = statement.next) waiting.push(statement);
    this.first = this.last = undefined;
    return waiting;
  }

  private onDrained(): void {
    const { phase, session, reason } = this;
    const usable = !this.spoiled && !session.lost && !this.broken;
    if (phase === 'failed') {
      if (usable && !this.footprint.outlastsReset(session.dialect)) this.reset();
      else this.close(reason);
    } else if (phase === 'resetting') {
      if (session.lost) this.close(reason);
    } else if (this.released) {
      // Without autocommit every read begins a transaction, which its borrower need not know of.
      const isHalfWay = session.inTransaction && session.autocommits && !this.leavesOpen;
      if (usable && !isHalfWay) this.end(undefined);
      else this.close(this.latestScope?.stopped ? this.latestScope.outOfTime() : undefined);
    } else if (this.deferredReason && !this.shared && !session.inTransaction) {
      this.failWhenIdle(this.deferredReason);
    } else if (session.inTransaction && hasSentFallback(this.lease.scope?.request)) {
      this.onFallbackSent();
    }
  }

  private reset(): void {
    const { session } = this;
    this.phase = 'resetting';
    const onDone = (succeeded: boolean): void => {
      if (this.phase !== 'resetting' || this.session !== session) return;
      const passOn = succeeded && this.released && !this.broken && !this.spoiled && !this.first;
      if (passOn) this.end(undefined);
      else this.close(this.reason);
    };
    this.alarm = alarmAt({ onAlarm: () => onDone(false) }, now() + ANSWER_MS);
    withoutDeadline(() => session.reset(onDone));
  }

  /** Gives the connection back to the pool, which drops it if it is `broken`. */
  private end(broken: Error | boolean | undefined): void {
    const { session, running, latest, lease } = this;
    this.phase = 'ended';
    this.running = undefined;
    this.stopWatching();
    running?.end();
    if (!broken || !this.reason) session.loan = undefined;
    if (broken) session.loose?.forget();
    else noteIfLoose(session, latest?.scope ?? lease.scope, latest?.attempt ? latest : undefined);
    lease.giveBack(broken);
    if (this.reason || !this.first) return;
    for (const statement of this.takeWaiting()) {
      // For the driver to fail, in its own words.
      if (statement.end()) statement.send(session);
    }
  }

  /** Whether `statement` shows that the client is being kept, and nothing of it would be missed. */
  private isRenewedBy({ request }: Statement): boolean {
    if (this.first) return true;
    if (!request || request === this.lease.scope?.request) return false;
    if (this.released || this.owesRollback) return false;
    return !this.footprint.bindsToConnection(this.session.dialect);
  }

  private renew(): void {
    this.phase = 'renewing';
    this.lease.renew((outcome) => {
      if ('session' in outcome) {
        this.lease = outcome;
        this.session = outcome.session;
        this.session.loan = this;
        this.phase = 'open';
        this.reason = this.deferredReason = undefined;
        this.spoiled = false;
        this.advance();
      } else {
        this.phase = 'ended';
        for (const statement of this.takeWaiting()) this.refuse(statement, outcome);
      }
    });
  }
}

function hasCancelledWork(request: ServedRequest | undefined): boolean {
  return !!request && (request.isCancelled || isCancelledAtMargin(request));
}

function hasSentFallback(request: ServedRequest | undefined): boolean {
  return request?.acknowledgedAt !== undefined && hasFailedByDeadline(request);
}

/** A loan never waits for a moment that may not come. */
function ifKnown(moment = Infinity): number {
  return moment < Infinity ? moment : 0;
}
