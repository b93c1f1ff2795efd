// How much time an attempt gets, and which limit has ended it. Pure: the caller reads the clock.

import { DEADLINE_EXPIRED, hasMarker } from '../../wire/markers';
import type { CallSettings } from '../settings';
import type { Failure } from './failure';

/** What a call that nothing else limits gets, up to its response headers. */
export const DEFAULT_LIMIT_MS = 30_000;

/** The time that each limit on a call has left; `Infinity` for one that is not set. */
export interface TimeLeft {
  /** The ambient deadline. */
  readonly deadline: number;
  /** How far past that deadline the call may run. */
  readonly grace: number;
  /** `timeoutMs`. */
  readonly call: number;
  /** The HTTP client's own timeout, which the client enforces. */
  readonly client: number;
  /** {@link DEFAULT_LIMIT_MS}, which is never announced. */
  readonly default: number;
}

/** One of those limits, or `attemptTimeoutMs`. */
export type Bound = Exclude<keyof TimeLeft, 'grace'> | 'attempt';

export interface AttemptPlan {
  /** The whole milliseconds announced to the callee. Below 1 the attempt must not be sent. */
  readonly grantMs: number;
  readonly grantedBy: Bound;
  /** The whole milliseconds beyond the grant that the callee can count on us to wait. */
  readonly graceMs: number;
  /** When we give up on the attempt ourselves. */
  readonly abortInMs: number;
  readonly abortedBy: Bound;
}

type Margins = Pick<CallSettings, 'marginMs' | 'attemptTimeoutMs'>;

export function planAttempt(left: TimeLeft, { marginMs, attemptTimeoutMs }: Margins): AttemptPlan {
  // The callee hears the true time left for as long as there is any, and then the rest of the grace.
  const inGrace = left.deadline - marginMs < 1;
  const beforeMargin = left.deadline - marginMs + (inGrace ? left.grace : 0);
  const ownMs = Math.min(left.call, left.client, attemptTimeoutMs);
  const grantMs = Math.min(beforeMargin, ownMs);
  const graceMs =
    inGrace || ownMs === grantMs ? 0 : Math.min(left.grace - marginMs, ownMs - grantMs);
  // Half the margin lets the callee's own 504 arrive; the other half lets us send a fallback.
  const intoMargin = left.deadline + left.grace - marginMs / 2;
  const abortInMs = Math.min(intoMargin, left.call, left.default, attemptTimeoutMs);
  return {
    grantMs: Math.floor(grantMs),
    grantedBy: boundAt(grantMs, beforeMargin, left),
    graceMs: Math.max(Math.floor(graceMs), 0),
    abortInMs,
    abortedBy: boundAt(abortInMs, intoMargin, left),
  };
}

/** The time that waits and further attempts may still use. */
export function usableMs(left: TimeLeft, marginMs: number): number {
  return Math.min(left.deadline + left.grace - marginMs, left.call, left.client, left.default);
}

/** A client's timer counts whole milliseconds, so it may fire this much before our clock says. */
export const TIMER_SLACK_MS = 2;

/** The limit of the call that `failure` stands for, if it is one running out and no fault. */
export function boundBehind(
  failure: Failure,
  plan: AttemptPlan,
  left: TimeLeft,
  marginMs: number,
): Bound | undefined {
  if (failure.fault === 'timeout') {
    if (left.client < TIMER_SLACK_MS) return 'client';
    if (left.default < TIMER_SLACK_MS) return 'default';
  }
  if (failure.status !== 504 || plan.grantMs === Infinity) return undefined;
  if (left.deadline - marginMs < 1) return 'deadline';
  const hadAllOurTime = plan.grantedBy === 'deadline' || plan.grantedBy === 'call';
  return hadAllOurTime && hasMarker(failure.headers, DEADLINE_EXPIRED) ? plan.grantedBy : undefined;
}

function boundAt(ms: number, deadlineMs: number, left: TimeLeft): Bound {
  if (ms === deadlineMs) return 'deadline';
  if (ms === left.call) return 'call';
  if (ms === left.client) return 'client';
  return ms === left.default ? 'default' : 'attempt';
}
