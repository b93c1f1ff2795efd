// A query or a queued task that failed at its request's deadline would lose the race with the 504, so
// its `catch` could never send a fallback. It is therefore cancelled shortly before the deadline.
//
// Cancelling all of a request's work at one instant is what keeps a write whole: either a write is
// pending and everything continues, or nothing does. The margin keeps that property. It does not apply
// once there is a grace period, and after it has cancelled a task, the first write is refused.

import { processWide } from '../support/process-wide';
import { type Alarm, alarmAt, type Sleeper } from './alarm';
import { now } from './clock';
import { DEFAULT_MARGIN_MS } from './margin';
import type { Scope } from './scope';
import type { ServedRequest } from './served-request';

/** The part of a call's margin that is left for a fallback. */
const FALLBACK_MARGIN_MS = DEFAULT_MARGIN_MS / 2;

const requestsCancelledAtMargin = processWide('fallbackMargin', () => new WeakSet<ServedRequest>());

export interface MarginListener {
  /** The deadline that the task obeys now. */
  readonly scope: Scope | undefined;
  /** Cancels the task, unless that is unsafe or too late. @returns Whether it did. */
  onMargin(scope: Scope): boolean;
}

/** The timer that cancels one task ahead of its request's deadline. */
export class MarginTimer implements Sleeper {
  /** How long before the deadline it fires. */
  marginMs = 0;
  private alarm: Alarm | undefined;

  /** @param share The fraction of the margin to keep, for a task that contains other tasks. */
  constructor(
    private readonly listener: MarginListener,
    private readonly startedAt: number,
    private readonly share: number,
  ) {
    this.alarm = alarmAt(this, this.computeDueTime(), false);
  }

  cancel(): void {
    this.alarm?.cancel();
  }

  onAlarm(): void {
    const { scope } = this.listener;
    const request = scope?.request;
    if (!scope || !request || request.earnedGraceMs > 0) return;
    // A timeout that is no longer than the margin is left whole.
    if (scope.limit.ms <= DEFAULT_MARGIN_MS) return;
    // A later `deadline()` may have extended the timeout.
    const dueTime = this.computeDueTime();
    if (dueTime > now()) this.alarm = alarmAt(this, dueTime, false);
    else if (this.listener.onMargin(scope)) requestsCancelledAtMargin.add(request);
  }

  /** A task that starts late, as a fallback's own query does, gets half of the remaining time. */
  private computeDueTime(): number {
    const deadlineAt = this.listener.scope?.request?.deadlineAt() ?? Infinity;
    const remainingMs = deadlineAt - this.startedAt;
    if (remainingMs <= 0) return Infinity;
    this.marginMs = Math.min(FALLBACK_MARGIN_MS, remainingMs / 2) * this.share;
    return deadlineAt - this.marginMs;
  }
}

/**
 * Whether the margin has cancelled a task of `request`, which has had no more time since. That task
 * may have been one part of a write.
 */
export function isCancelledAtMargin(request: ServedRequest | undefined): boolean {
  if (!request || !requestsCancelledAtMargin.has(request) || request.earnedGraceMs > 0)
    return false;
  return request.isInert() || request.deadlineAt() - now() <= FALLBACK_MARGIN_MS;
}
