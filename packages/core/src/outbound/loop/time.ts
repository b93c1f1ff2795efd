import { DeadlineExceededError, type Limit } from '../../deadline/errors';
import type { Scope } from '../../deadline/scope';
import type { ServedRequest } from '../../deadline/served-request';
import { shield } from '../../deadline/shield';
import { isWriteMethod } from '../../wire/methods';
import type { Announcement } from '../../wire/write';
import {
  type AttemptPlan,
  type Bound,
  DEFAULT_LIMIT_MS,
  planAttempt,
  type TimeLeft,
  usableMs,
} from '../rules/limits';
import type { CallSettings } from '../settings';
import type { Transport } from '../transport';

/** What a callee is told of an attempt, beyond its time. */
export interface AttemptFacts {
  /** The retries and hedges of its call so far, itself included. A free resend is neither. */
  readonly retries: number;
  /** Its request has a write under way other than this call. */
  readonly followsWrite: boolean;
}

/**
 * The time that one call has. Its deadline is fixed when it begins, so that it keeps a limit when
 * the request that made it fails. A later write may earn it a grace, and a successful response leaves
 * it with the limits of a call outside any request.
 */
export class CallTime {
  readonly request: ServedRequest | undefined;
  /** When the steps around it end, as a deadline from which the margin is still to be taken. */
  private readonly stepEndsAt: number;
  private readonly initialDeadlineAt: number;

  constructor(
    readonly settings: CallSettings,
    private readonly client: Pick<Transport<unknown>, 'method' | 'clientTimeoutMs'>,
    readonly scope: Scope | undefined,
    readonly startedAt: number,
  ) {
    const { marginMs } = settings;
    this.request = scope?.request;
    // The margin is for a reply, and a step within a request or a job has none to write.
    this.stepEndsAt = scope ? Math.min(scope.stepEndsAt() + marginMs, scope.jobEndsAt()) : Infinity;
    this.initialDeadlineAt = Math.min(this.request?.deadlineAt() ?? Infinity, this.stepEndsAt);
  }

  /** The time that it had in all. The default limit grants nothing: it is never announced. */
  get grantedMs(): number {
    const left = { ...this.left(this.startedAt), default: Infinity };
    return Math.max(Math.floor(usableMs(left, this.settings.marginMs)), 0);
  }

  /** Whether the ambient deadline leaves no time to send the call. */
  get beginsTooLate(): boolean {
    const leftMs = this.deadlineAt - this.startedAt - this.settings.marginMs;
    return leftMs < 1 && leftMs + this.graceMs() < 1;
  }

  /** Whether its request takes a call with this method for a write, unless `graceMs` is 0. */
  get looksLikeWrite(): boolean {
    return this.hasWriteMethod && this.request?.writes === true;
  }

  get hasWriteMethod(): boolean {
    const { method } = this.client;
    return method !== undefined && isWriteMethod(method);
  }

  /** Whether it is one step of a write that is being seen through. */
  get writeUnderWay(): boolean {
    return this.settings.graceMs !== 0 && this.request?.writeUnderWay === true;
  }

  /** How far past its deadline it may run, if its request has earned `earnedMs`. */
  graceMs(earnedMs = this.request?.earnedGraceMs): number {
    if (!earnedMs) return 0;
    const stepMs = this.stepEndsAt === Infinity ? Infinity : this.stepEndsAt - this.deadlineAt;
    return Math.min(this.settings.graceMs ?? earnedMs, stepMs);
  }

  left(time: number, graceMs = this.graceMs()): TimeLeft {
    const spentMs = time - this.startedAt;
    const { deadlineAt } = this;
    return {
      deadline: deadlineAt - time,
      grace: deadlineAt === Infinity ? 0 : graceMs,
      call: this.settings.timeoutMs - spentMs,
      client: this.client.clientTimeoutMs - spentMs,
      default: deadlineAt === Infinity ? this.getDefaultEndsAt() - time : Infinity,
    };
  }

  /** The time that waits and attempts may still use. */
  usableMs(time: number): number {
    return usableMs(this.left(time), this.settings.marginMs);
  }

  /** The plan, from `time` on, for an attempt that was sent at `sentAt`. */
  planAt(time: number, sentAt: number): AttemptPlan {
    const { marginMs, attemptTimeoutMs } = this.settings;
    const rest = { marginMs, attemptTimeoutMs: attemptTimeoutMs - (time - sentAt) };
    return planAttempt(this.left(time), rest);
  }

  /** @param awaited Whether we would rather wait for the attempt's outcome than give up. */
  announce(plan: AttemptPlan, facts: AttemptFacts, awaited = this.writeUnderWay): Announcement {
    const { request } = this;
    const hasDeadline = this.deadlineAt !== Infinity;
    // A request that only observes must reach its callees with the limits that it had before.
    const silent = !hasDeadline && this.onlyObserves;
    return {
      names: silent ? [] : this.settings.headers,
      // Envoy reads 0 as no limit.
      grantMs: Math.max(plan.grantMs, 1),
      graceMs: awaited && hasDeadline ? plan.graceMs : undefined,
      writeUnderWay: facts.followsWrite && !silent,
      retryAttempt: facts.retries || (request?.retryAttempt ?? 0),
      priority: request?.priority ?? 'normal',
    };
  }

  limit(bound: Bound): Limit {
    if (bound === 'deadline') return (this.scope as Scope).limit;
    const limits = {
      call: this.settings.timeoutMs,
      attempt: this.settings.attemptTimeoutMs,
      client: this.client.clientTimeoutMs,
      default: DEFAULT_LIMIT_MS,
    };
    return { kind: bound, ms: limits[bound] };
  }

  /** The core error for a call to `service` that has run into `bound`. */
  errorAt(bound: Bound, service?: string): Error {
    if (bound === 'deadline') return (this.scope as Scope).outOfTime(service);
    return asOwnFault(new DeadlineExceededError(this.limit(bound)), this.request);
  }

  private get deadlineAt(): number {
    return this.request?.acknowledgedAt === undefined ? this.initialDeadlineAt : this.stepEndsAt;
  }

  /** When {@link DEFAULT_LIMIT_MS} ends a call that has no deadline. */
  private getDefaultEndsAt(): number {
    const { settings, client } = this;
    const ownMs = Math.min(settings.timeoutMs, settings.attemptTimeoutMs, client.clientTimeoutMs);
    if (ownMs !== Infinity || client.method === undefined || this.onlyObserves) return Infinity;
    const lostDeadlineAt = this.initialDeadlineAt < Infinity && this.request?.acknowledgedAt;
    return (lostDeadlineAt || this.startedAt) + DEFAULT_LIMIT_MS;
  }

  private get onlyObserves(): boolean {
    return this.request?.unenforced() !== undefined;
  }
}

/** Marks an error as a call's own, which any request would have met. */
export function asOwnFault(
  error: Error,
  request: ServedRequest | undefined,
  reported?: Error,
): Error {
  return request ? shield(error, { request, ownLimit: true, reported }) : error;
}
