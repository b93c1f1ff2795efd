import type { CalleeLimit, SpentTime, WriteKind } from '../support/event-types';
import type { Priority } from '../support/priority';
import type { Limit } from './errors';

/** What a reply says of its request's time. */
export interface Account {
  readonly spent: readonly SpentTime[];
  /** Its `service` is empty if the limit is that of the service that replies. */
  readonly ranOut: CalleeLimit | undefined;
}

/** Where a request's time goes. Each `begin` needs one `end`. */
export interface TimeSheet {
  readonly calleeLimit: CalleeLimit | undefined;
  begin(name: string, time?: number): void;
  end(name: string): void;
  list(): SpentTime[];
}

/** What the work done for an inbound request may know about that request, and tell it. */
export interface ServedRequest {
  /** The caller's `X-Retry-Attempt`, or 0. */
  readonly retryAttempt: number;
  readonly priority: Priority;
  readonly spent: TimeSheet;
  /** Whether a write that is sent for it counts as a write under way. */
  readonly writes: boolean;
  /** How it has a write under way, if it has. An assumed one may come at any time: do not keep it. */
  readonly write: WriteKind | undefined;
  readonly writeUnderWay: boolean;
  /** Its `graceMs` option. */
  readonly graceMs: number;
  /** How far past the deadline its work may run, as things stand: 0 until it has earned a grace. */
  readonly earnedGraceMs: number;
  /** When its handler ended a response with a status below 500. It cancels no work from then on. */
  readonly acknowledgedAt: number | undefined;
  /** Whether its handler has failed on a deadline error, or its work is cancelled, as things stand. */
  readonly isCancelled: boolean;

  /** The deadline of work that begins now, before any grace. A hang-up does not move it. */
  deadlineAt(): number;
  /** When its work is stopped, as things stand. That includes what its handler has left running. */
  stopsAt(): number;
  /** When its grace ends, as things stand. A stream's is not known until the stream has ended. */
  graceEndsAt(): number;
  /** The error for its work that is cancelled. */
  outOfTime(): Error;
  /** Whether its handler has ended, so that it no longer governs what that left running. */
  isInert(): boolean;
  /** Whether the response has begun and is still being sent. */
  isStreaming(): boolean;
  /** Under `enforce: false`, the deadline that would have applied. */
  unenforced(): { readonly endsAt: number; readonly limit: Limit } | undefined;

  /**
   * A write has been sent or committed, so the rest is seen through, even if it was stopped already.
   *
   * @param graceMs What that write asks for, if it is more than the request's own.
   */
  noteWrite(kind?: WriteKind, graceMs?: number): void;
  /** A write has succeeded, which makes even a GET a write request. */
  noteCompletedWrite(): void;
  /** One of our queues has refused its work, so a reply that fails is for overload. */
  noteShed(): void;
  /** A call has failed for good, so our caller should not retry either. */
  noteRetriesExhausted(): void;
  /** A callee has said where its time went. */
  noteCalleeAccount(callee: string, account: Account): void;
}
