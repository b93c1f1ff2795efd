// Whether a request may be repeated, and what the answer to the repeat is worth, given that the first
// may have been acted on. Pure.

import { isWriteMethod } from '../../wire/methods';
import { type Failure, wasNeverReceived } from './failure';

/** The request that is being repeated. */
export interface Repeated {
  /** In upper case; `undefined` if this is not HTTP. */
  readonly method: string | undefined;
  hasIdempotencyKey(): boolean;
}

/** How servers refuse a nonce or link that was used, a request still running, or one too many. */
const REPLAY_REFUSALS = new Set([400, 401, 403, 409, 410, 425, 429]);

export function isIdempotencyKey(header: unknown): boolean {
  return typeof header === 'string' && header.trim() !== '';
}

/** Whether sending it twice does no more than sending it once. */
export function isSafeToRepeat(request: Repeated): boolean {
  return isIdempotent(request.method) || request.hasIdempotencyKey();
}

function isIdempotent(method: string | undefined): boolean {
  return !isWriteMethod(method) || method === 'PUT' || method === 'DELETE';
}

/** Whether an earlier copy of the request may be what caused `failure`. */
export function mayBeCausedByRepeat({ status }: Failure, request: Repeated): boolean {
  if (status === undefined || status < 400 || status >= 500) return false;
  if (REPLAY_REFUSALS.has(status)) return true;
  // A write that was applied changes what its repeat finds: a 404 after DELETE, a 412 after PUT.
  // Only a POST's key can be relied on to bring back the first one's result.
  if (isIdempotent(request.method)) return isWriteMethod(request.method);
  return !request.hasIdempotencyKey();
}

/** Whether the caller is to get `first`, since `last` would mislead it about what has happened. */
export function firstStands(first: Failure, last: Failure, request: Repeated): boolean {
  if (wasNeverReceived(first)) return false;
  if (last.status === undefined) {
    // A response is worth more than none, unless it would hide that a write may have been applied.
    return isWriteMethod(request.method) ? wasNeverReceived(last) : first.status !== undefined;
  }
  return last.status !== first.status && mayBeCausedByRepeat(last, request);
}

/** Whether a repeat has met its own original still running, so that a later one gets the result. */
export function isStillRunning({ status }: Failure, request: Repeated): boolean {
  return status === 409 && request.hasIdempotencyKey();
}
