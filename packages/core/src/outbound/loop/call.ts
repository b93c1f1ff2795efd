import { now } from '../../deadline/clock';
import { currentScope } from '../../deadline/context';
import { isCallerGone, isDeadlineExceeded, type Limit } from '../../deadline/errors';
import { Task } from '../../deadline/task';
import type { CallFailedEvent } from '../../support/event-types';
import { link, unlink } from '../../support/user-signal';
import type { OpenBody } from '../http/bodies';
import { type Failure, unanswered } from '../rules/failure';
import type { CallSettings } from '../settings';
import type { Settled, Transport } from '../transport';
import { Attempt, type Ending, UNWANTED } from './attempt';
import { factsAtEnd, failureFacts } from './events';
import { Failures, hasFailed, type Verdict } from './failures';
import { betterOf } from './hedge';
import { CallTime } from './time';
import { Waits } from './waits';

/** A service's name is kept long after the call, and a caller may have chosen it. */
const MAX_NAME_LENGTH = 300;

interface Resolvers<Value> {
  resolve(value: Value): void;
  reject(error: unknown): void;
}

/**
 * The call loop: all the attempts of one call, on any transport. It is a task until its caller has
 * the answer and any body that was still arriving has ended.
 */
export class Call<Value> extends Task {
  service = '';
  /** Called once nothing is left to cancel, for a transport with its own way to cancel. */
  onEnd: (() => void) | undefined;
  private time: CallTime;
  /** Until it has the answer, which the call must not retain. */
  private caller: Resolvers<Value> | undefined;
  /** The attempts since the last wait: one, or two with a hedge. */
  private round: Attempt<Value>[] = [];
  private retries = 0;
  private mayHedge: boolean;
  private followsWrite = false;
  private madeFailures: Failures<Value> | undefined;
  private madeWaits: Waits | undefined;

  constructor(
    private readonly transport: Transport<Value>,
    private readonly settings: CallSettings,
  ) {
    super(currentScope());
    this.time = new CallTime(settings, transport, this.scope, this.startedAt);
    this.mayHedge = settings.hedgeAfterMs !== Infinity;
  }

  run(): Promise<Value> {
    return new Promise((resolve, reject) => {
      const { transport } = this;
      this.caller = { resolve, reject };
      this.keepContext();
      try {
        this.service = serviceOf(transport, this.settings);
      } catch (error) {
        return this.fail(error);
      }
      if (transport.signal?.aborted) return this.cancel(transport.signal.reason);
      if (transport.signal) link(transport.signal, this);
      this.begin();
    });
  }

  /** The user has cancelled the call. */
  cancel(reason: unknown): void {
    if (this.caller) this.inContext(() => this.publishFailure('cancelled'));
    this.fail(this.transport.cancelError(reason));
  }

  onStreamLost(reason: Error): void {
    if (!this.caller) this.onStop(reason);
  }

  onStepOver(reason: Error): boolean {
    if (!this.caller) return false;
    this.onStop(reason);
    return true;
  }

  override end(): boolean {
    if (this.transport.signal) unlink(this.transport.signal, this);
    this.madeWaits?.close();
    this.onEnd?.();
    return super.end();
  }

  override get method(): string | undefined {
    return this.transport.method;
  }

  override get grantedMs(): number {
    return this.time.grantedMs;
  }

  /** Each send is counted as it goes out, whichever client makes it. */
  protected override get spentAs(): undefined {
    return undefined;
  }

  protected override get marginMs(): number {
    return this.settings.marginMs;
  }

  protected override get graceMs(): number {
    return this.time.graceMs();
  }

  protected override isTooLate(stopsAt: number): boolean {
    return super.isTooLate(stopsAt) || this.time.beginsTooLate;
  }

  protected onBegin(): void {
    // It may have waited a turn, and have another scope since.
    if (this.time.startedAt !== this.startedAt || this.time.scope !== this.scope) {
      this.time = new CallTime(this.settings, this.transport, this.scope, this.startedAt);
    }
    if (this.time.usableMs(this.startedAt) >= 1) return void this.loop();
    const { grantedBy } = this.time.planAt(this.startedAt, this.startedAt);
    this.giveUp(this.time.errorAt(grantedBy, this.service), this.time.limit(grantedBy));
  }

  protected onGivenUp(reason: Error): void {
    // Two errors, since a client may write on the one that it is aborted with.
    this.fail(this.transport.errorFor(reason), this.transport.errorFor(reason));
  }

  protected override report(reason: Error, limit?: Limit | 'queue'): void {
    if (!this.caller) return;
    const gone = isCallerGone(reason);
    if (gone ? this.attempt > 0 : !isDeadlineExceeded(reason)) {
      return this.publishFailure(gone ? 'disconnect' : 'cancelled');
    }
    if (this.attempt > 1) this.request?.noteRetriesExhausted();
    super.report(reason, limit);
  }

  private get failures(): Failures<Value> {
    return (this.madeFailures ??= new Failures(this.transport, this.time, this.service));
  }

  private get waits(): Waits {
    return (this.madeWaits ??= new Waits(this.transport, this.time));
  }

  /** The call may end at any `await`, and in any of the user's callbacks. */
  private async loop(): Promise<void> {
    let last: Ending<Value> | undefined;
    try {
      let sent = this.send(this.startedAt);
      this.settings.budget.recordCall(this.service);
      for (;;) {
        last = await (this.mayHedge ? this.hedged(sent) : sent);
        for (const other of this.round) if (other !== last.attempt) other.drop(UNWANTED);
        if (this.ended || !hasFailed(last)) return this.deliver(last.result, last);

        const next = this.failures.decide(last, this.attempt);
        if (this.ended) return last.attempt.discard(last.result);
        if ('result' in next) return this.deliver(this.conclude(next, last.failure), last);

        const { failure } = last;
        this.failures.passOver(last);
        this.round = [];
        last = undefined;
        const ready = await this.waits.forRetry(this.attempt + 1, failure, next.waitMs);
        if (this.ended) return;
        if (!ready || this.time.usableMs(now()) < 1) {
          return this.deliver(this.conclude(this.failures.tooLate(this.attempt), failure));
        }
        if (!next.free) this.retries++;
        sent = this.send(now());
        this.publish({ type: 'retry.sent', ...failureFacts(failure), waitMs: next.waitMs });
      }
    } catch (error) {
      // One of the user's callbacks has thrown.
      if (this.caller) this.publishFailure('final', unanswered(error));
      last?.attempt.discard(last.result);
      this.fail(error);
    }
  }

  private send(sentAt: number): Promise<Ending<Value>> {
    const { time, retries } = this;
    // Once a write has been sent, the write under way may be the call's own.
    if (this.attempt === 0 || !time.looksLikeWrite) this.followsWrite = time.writeUnderWay;
    this.noteSent();
    if (time.looksLikeWrite) {
      this.request?.noteWrite('seen', this.settings.graceMs);
      // A late first write's grace period starts now, and must not be announced as longer.
      sentAt = now();
    }
    const facts = { retries, followsWrite: this.followsWrite };
    const attempt = new Attempt(this.transport, time, this.service, facts, this.attempt, sentAt);
    this.round.push(attempt);
    return attempt.send();
  }

  /** Waits for `primary`, with a backup beside it if it is slow. */
  private async hedged(primary: Promise<Ending<Value>>): Promise<Ending<Value>> {
    if (this.ended || (await this.waits.within(this.settings.hedgeAfterMs, primary)))
      return primary;
    // A backup that cannot be prepared is no reason to fail the attempt that it was to help.
    const prepared = await Promise.race([primary, this.prepareBackup().catch(() => false)]);
    if (prepared !== true || this.ended || this.time.usableMs(now()) < 1) return primary;
    this.mayHedge = false;
    this.retries++;
    const backup = this.send(now());
    this.publish({ type: 'hedge.sent' });
    return betterOf(primary, backup, this.failures);
  }

  private async prepareBackup(): Promise<boolean> {
    if (this.ended || !this.failures.allowsHedge(this.attempt)) return false;
    await this.waits.prepare(this.attempt + 1);
    return true;
  }

  /** Publishes the one event that says why the call has failed. */
  private conclude({ result, ranOut, refusal }: Verdict<Value>, failure: Failure): Settled<Value> {
    if (ranOut && this.attempt > 1) this.request?.noteRetriesExhausted();
    if (ranOut) this.publishExpiry(this.time.limit(ranOut));
    else if (refusal)
      this.publish({
        type: 'retry.refused',
        ...factsAtEnd(this.request, failure),
        reason: refusal,
      });
    else this.publishFailure('final', failure);
    return result;
  }

  private publishFailure(reason: CallFailedEvent['reason'], failure?: Failure): void {
    this.publish({ type: 'call.failed', ...factsAtEnd(this.request, failure), reason });
  }

  /** @param last The attempt whose response is still open, whether or not it is the `result`. */
  private deliver(result: Settled<Value>, last?: Ending<Value>): void {
    const { caller, transport } = this;
    this.caller = undefined;
    this.reportUnenforced();
    const body = caller && result === last?.result ? transport.openBody?.(result) : undefined;
    if (last && body) this.follow(last.attempt, body, !last.failure);
    else {
      last?.attempt.discard(last.result);
      this.end();
    }
    if (result.kind === 'value') return caller?.resolve(result.value);
    if (last?.attempt.expired) transport.closeRequestBody?.(result.error);
    caller?.reject(result.error);
  }

  /** Apart from `deliver`, so that the callback does not keep the response from being collected. */
  private follow(attempt: Attempt<Value>, body: OpenBody, unreported: boolean): void {
    attempt.follow(body, () => {
      this.end();
      if (unreported && attempt.expired)
        this.publishExpiry(this.time.limit(attempt.plan.abortedBy));
    });
  }

  /** Ends the call before its time, and aborts all that it has in flight. */
  private fail(error: unknown, abortReason = error): void {
    const { caller } = this;
    this.caller = undefined;
    this.end();
    for (const attempt of this.round) attempt.drop(abortReason);
    if (caller) this.transport.closeRequestBody?.(error);
    caller?.reject(error);
  }
}

function serviceOf(transport: Transport<unknown>, { service }: CallSettings): string {
  const url = typeof service === 'function' ? transport.url() : undefined;
  const name = typeof service === 'function' ? url && service(url) : service;
  return String(name ?? transport.origin()).slice(0, MAX_NAME_LENGTH);
}
