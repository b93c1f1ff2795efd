import { now } from '../../deadline/clock';
import type { RetryRefusal } from '../../support/event-types';
import { hasMarker, RETRY_EXHAUSTED } from '../../wire/markers';
import { isWriteMethod } from '../../wire/methods';
import { parseRetryAfter } from '../../wire/retry-after';
import { renew } from '../http/dead-sockets';
import {
  adviceIn,
  type Failure,
  isTransient,
  poolOfDeadSocket,
  publicPart,
  unanswered,
  wasNeverReceived,
} from '../rules/failure';
import { closedGate, pollWaitMs, retryWaitMs } from '../rules/gates';
import { type Bound, boundBehind } from '../rules/limits';
import { firstStands, isSafeToRepeat, isStillRunning, mayBeCausedByRepeat } from '../rules/repeats';
import type { Settled, Transport } from '../transport';
import type { Ending } from './attempt';
import { asOwnFault, type CallTime } from './time';

export type Failed<Value> = Ending<Value> & { readonly failure: Failure };

/** Another attempt, which has been paid for. */
export interface Retry {
  readonly waitMs: number;
  /** It replaces an attempt that met a dead connection, and neither budget nor marker counts it. */
  readonly free: boolean;
}

/** The end of a call that has not succeeded. With neither reason, it was not worth a retry. */
export interface Verdict<Value> {
  readonly result: Settled<Value>;
  readonly ranOut?: Bound;
  readonly refusal?: RetryRefusal;
}

/**
 * Decides what becomes of a call's failed attempts, and tells the inbound request what it needs to
 * know of them. `sent` is always the number of attempts so far.
 */
export class Failures<Value> {
  /** The earliest attempt that a server may have seen, or else the latest. */
  private first: Failed<Value> | undefined;

  constructor(
    private readonly transport: Transport<Value>,
    private readonly time: CallTime,
    private readonly service: string,
  ) {}

  decide(last: Failed<Value>, sent: number): Retry | Verdict<Value> {
    const { time } = this;
    const { attempt, failure } = last;
    const { abortedBy } = attempt.plan;
    if (attempt.expired && abortedBy !== 'attempt') return this.ranOut(abortedBy, last, sent);
    if (hasMarker(failure.headers, RETRY_EXHAUSTED)) time.request?.noteRetriesExhausted();

    const left = time.left(now());
    const bound = boundBehind(failure, attempt.plan, left, time.settings.marginMs);
    // A callee that knows of no grace gives up at the deadline. There is still time to ask again.
    const mayRetry = !bound || (bound === 'deadline' && left.grace > 0);
    const next = mayRetry && this.isRetryable(failure) ? this.retryAfter(last, sent) : undefined;
    if (typeof next === 'object') return next;
    if (bound) return this.ranOutElsewhere(bound, last, sent);
    if (next === 'budget') time.request?.noteRetriesExhausted();
    return { result: this.answer(last, sent), refusal: next };
  }

  /** Frees what a failed attempt holds, as another one takes its place. */
  passOver(failed: Failed<Value>): void {
    const { attempt, result } = failed;
    if (this.first && !wasNeverReceived(this.first.failure)) attempt.discard(result);
    else this.first = { ...failed, result: attempt.setAside(result) };
  }

  /** The end of a call whose time for a retry went on preparing it. */
  tooLate(sent: number): Verdict<Value> {
    return { result: this.answer(this.first as Failed<Value>, sent), refusal: 'deadline' };
  }

  /** Whether a failure is the call's answer, whatever becomes of a backup beside it. */
  isConclusive({ failure }: Failed<Value>): boolean {
    return !this.isRetryable(failure) && !mayBeCausedByRepeat(failure, this.transport);
  }

  /** Whether a backup may be sent. If so, it has been paid for. */
  allowsHedge(sent: number): boolean {
    // The slower copy of a write could land after the caller's next one.
    const harmless = this.time.settings.idempotent ?? !isWriteMethod(this.transport.method);
    return harmless && !this.refusal(sent, { waitMs: 0, free: false });
  }

  /** Another attempt, or the gate that stops it. */
  private retryAfter({ attempt, failure }: Failed<Value>, sent: number): Retry | RetryRefusal {
    const pool = poolOfDeadSocket(failure);
    const free = pool !== undefined && renew(pool, attempt.sentAt);
    const retry = { waitMs: free ? 0 : this.waitMsAfter(failure, sent), free };
    return this.refusal(sent, retry, failure) ?? retry;
  }

  private isRetryable(failure: Failure): boolean {
    const { retryOn } = this.time.settings;
    if (retryOn) return retryOn(publicPart(failure));
    return adviceIn(failure.headers) ?? (isTransient(failure) || this.metItself(failure));
  }

  private metItself(failure: Failure): boolean {
    return this.first !== undefined && isStillRunning(failure, this.transport);
  }

  private waitMsAfter(failure: Failure, sent: number): number {
    const { time } = this;
    const leastMs =
      parseRetryAfter(failure.headers['retry-after'], Date.now()) ??
      (this.metItself(failure) ? pollWaitMs(sent, time.left(now()), time.settings) : 0);
    return retryWaitMs(sent, time.settings.backoff, Math.random(), leastMs);
  }

  /** The gate that stops another attempt. If there is none, the attempt has been paid for. */
  private refusal(
    sent: number,
    { waitMs, free }: Retry,
    failure?: Failure,
  ): RetryRefusal | undefined {
    const { transport, time } = this;
    const { settings, request } = time;
    const idempotent = settings.idempotent ?? isSafeToRepeat(transport);
    const servesRetry = (request?.retryAttempt ?? 0) > 0;
    const gate = closedGate(
      {
        attemptsSent: sent,
        safe: idempotent || (failure !== undefined && wasNeverReceived(failure)),
        replayable: transport.isReplayable(),
        marked: !free && (servesRetry || hasMarker(failure?.headers ?? {}, RETRY_EXHAUSTED)),
        left: time.left(now()),
        waitMs,
      },
      settings,
    );
    return gate ?? (free || settings.budget.tryRetry(this.service) ? undefined : 'budget');
  }

  /** What the caller gets of a call whose attempts have all failed. */
  private answer(last: Failed<Value>, sent: number): Settled<Value> {
    const { first } = this;
    const { request } = this.time;
    const stands = first && firstStands(first.failure, last.failure, this.transport);
    const { failure, result } = stands ? first : last;
    // A final 4xx is the callee's answer, and no fault that our caller's retries could multiply.
    const isFault = (failure.status ?? 500) >= 500 || isTransient(failure);
    if (sent > 1 && isFault) request?.noteRetriesExhausted();
    // A short header from our caller can make a callee answer 504 early, whatever it runs.
    if (failure.status === 504 && isObject(failure.error)) {
      asOwnFault(failure.error, request, new Error(`${this.service} answered 504`));
    }
    return result;
  }

  /** An attempt has used up the call's time. A `timeoutMs` that the user set keeps its error. */
  private ranOut(bound: Bound, last: Failed<Value>, sent: number): Verdict<Value> {
    return { result: bound === 'call' ? last.result : this.answer(last, sent), ranOut: bound };
  }

  /** The limit ran out at the callee or in the client, whose own account of it is kept. */
  private ranOutElsewhere(bound: Bound, last: Failed<Value>, sent: number): Verdict<Value> {
    const { attempt, result } = last;
    if (bound === 'client') return { result, ranOut: bound };
    const reason = this.time.errorAt(bound, this.service);
    if (bound === 'default') {
      // The client timed it only because we asked it to.
      const error = this.transport.errorFor(reason);
      const ours = {
        attempt,
        result: { kind: 'error', error },
        failure: unanswered(error),
      } as const;
      return this.ranOut(bound, ours, sent);
    }
    if (result.kind === 'error' && isObject(result.error))
      this.transport.blame?.(result.error, reason);
    return { result, ranOut: bound };
  }
}

export function hasFailed<Value>(ending: Ending<Value>): ending is Failed<Value> {
  return ending.failure !== undefined;
}

/** Errors from Node's core fail `instanceof Error` inside Jest. */
function isObject(error: unknown): error is Error {
  return typeof error === 'object' && error !== null;
}
