// Whether another attempt may be sent, and after how long. Pure: the caller supplies every fact.

import type { RetryRefusal } from '../../support/event-types';
import { type TimeLeft, usableMs } from './limits';
import type { CallSettings } from '../settings';

/** What the gates need to know about a call that would like another attempt. */
export interface RetryCase {
  readonly attemptsSent: number;
  /** The request is idempotent, or no server can have received it. */
  readonly safe: boolean;
  readonly replayable: boolean;
  /** We serve a retry ourselves, or the callee says that it has retried. */
  readonly marked: boolean;
  readonly left: TimeLeft;
  readonly waitMs: number;
}

type Gates = Pick<CallSettings, 'attempts' | 'marginMs' | 'minAttemptMs' | 'backoff'>;

/** The first gate that is closed. The budget is asked after all of these, since asking spends. */
export function closedGate(retry: RetryCase, settings: Gates): RetryRefusal | undefined {
  if (retry.attemptsSent >= settings.attempts) return 'attempts';
  if (!retry.safe) return 'unsafe';
  if (!retry.replayable) return 'body';
  if (retry.marked) return 'marker';
  return fits(retry, settings) ? undefined : 'deadline';
}

function fits({ left, waitMs }: RetryCase, { marginMs, minAttemptMs, backoff }: Gates): boolean {
  const openEnded = left.deadline === Infinity && left.call === Infinity;
  if (openEnded && waitMs > backoff.maxMs) return false;
  return waitMs + Math.max(minAttemptMs, 1) <= usableMs(left, marginMs);
}

/**
 * The wait before a retry: exponential with full jitter, and no shorter than the callee asked.
 *
 * @param random From 0 to 1.
 */
export function retryWaitMs(
  attemptsSent: number,
  { baseMs, maxMs }: CallSettings['backoff'],
  random: number,
  retryAfterMs = 0,
): number {
  const ceilingMs = Math.min(maxMs, baseMs * 2 ** Math.min(attemptsSent - 1, 52));
  return Math.max(random * ceilingMs, retryAfterMs);
}

/**
 * The wait for a request that the callee is still running. Backoff would use up the attempts within
 * a few milliseconds, so they are spread out: the waits double, and the last is as long as fits.
 */
export function pollWaitMs(attemptsSent: number, left: TimeLeft, settings: Gates): number {
  const lastMs = Math.min(settings.backoff.maxMs, usableMs(left, settings.marginMs) * 0.75);
  return lastMs / 2 ** Math.max(settings.attempts - attemptsSent - 1, 0);
}
