// When a request is told, answered and stopped: the table of docs/stopping.md. Pure, and with no
// clock. The moments are those of an enforced deadline, whatever `enforce` says.

import { isOpen, type Phase } from './phases';

/** How long work continues after a trusted caller has disconnected, so that shared work can finish. */
const AFTER_HANG_UP_MS = 1000;

/** All that a request's moments depend on. */
export interface RequestRecord {
  readonly phase: Phase;
  readonly settings: {
    readonly limitMs: number;
    readonly graceMs: number;
    readonly streamLimitMs: number;
    readonly cancelOnDisconnect?: boolean | undefined;
  };
  /** When it reached us, or the proxy that stamped it. */
  readonly arrivedAt: number;
  /** Whether its caller may choose when its work is cancelled. */
  readonly isCallerTrusted: boolean;
  /** The time that a trusted caller has given; `Infinity` for none. */
  readonly callerMs: number;
  /** How much longer that caller will wait for the real outcome of a write, if it will. */
  readonly callerGraceMs: number | undefined;
  /** The time that an untrusted write's body took to arrive. */
  readonly bodyMs: number;
  /** How far past the deadline its write is seen through; 0 while none is under way. */
  readonly writeGraceMs: number;
  /** Whether its response began while there was time, which lifts the deadline. */
  readonly begun: boolean;
  /** Whether its handler is sending, or has sent, a reply with a status below 500. */
  readonly replied: boolean;
  /** When it lost its connection. */
  readonly disconnectedAt: number | undefined;
  /** Whether it was told of that. */
  readonly abandoned: boolean;
  /** When its handler ended. */
  readonly endedAt: number | undefined;
}

export interface Moments {
  /** When its response must have begun. */
  readonly replyBy: number;
  /** When a response that has begun must have ended. */
  readonly streamBy: number;
  /** When its signal aborts: the one of those two that applies. */
  readonly toldAt: number;
  /** When the 504 is sent. It is held back for a caller who would rather have a write's outcome. */
  readonly answeredAt: number;
  /** The deadline of its work, before any grace. A hang-up does not move it. */
  readonly workDueAt: number;
  /** How far past that its work may run. */
  readonly graceMs: number;
  /** When its calls, queries and later handlers are stopped. */
  readonly stopsAt: number;
  /** Until when work that cannot be ended safely, such as a `COMMIT`, is waited for. */
  readonly graceEndsAt: number;
  /** When a handler that has lost its caller, and has no pending promise, is assumed to have ended. */
  readonly presumedEndedAt: number;
  /** Until when a server that is closing waits for its handler. */
  readonly awaitedUntil: number;
}

export function replyByOf({ arrivedAt, callerMs, settings }: RequestRecord): number {
  return arrivedAt + Math.min(callerMs, settings.limitMs);
}

export function momentsOf(record: RequestRecord): Moments {
  const { settings, arrivedAt, callerMs, callerGraceMs, begun, replied, endedAt } = record;
  const replyBy = replyByOf(record);
  const streamBy = arrivedAt + settings.streamLimitMs;
  const answeredAt =
    callerGraceMs === undefined || record.disconnectedAt !== undefined
      ? replyBy
      : Math.min(arrivedAt + callerMs + callerGraceMs, replyBy + settings.graceMs);

  // An outsider who holds a body back must not get to choose when the work on it is stopped.
  const workDueAt = begun ? streamBy : replyBy + record.bodyMs;
  let graceMs = Math.max(
    record.writeGraceMs,
    replied && isOpen(record.phase) ? settings.graceMs : 0,
  );
  const leftAt = record.abandoned ? (record.disconnectedAt as number) : Infinity;
  const afterHangUpMs = settings.cancelOnDisconnect ? 0 : record.writeGraceMs || AFTER_HANG_UP_MS;
  // An untrusted client must not choose that moment by disconnecting, either.
  const obeysDisconnect = record.isCallerTrusted || settings.cancelOnDisconnect;
  const dueAt = replyBy < Infinity ? replyBy + record.bodyMs + graceMs : leftAt + settings.graceMs;
  const earliestStopAt = obeysDisconnect ? -Infinity : dueAt;
  let stopsAt = Math.min(workDueAt + graceMs, Math.max(leftAt + afterHangUpMs, earliestStopAt));

  if (record.phase === 'refused') stopsAt = -Infinity;
  // The client has been told that the work which the handler leaves running will be done.
  else if (endedAt !== undefined && replied) stopsAt = graceMs = Infinity;
  else if (endedAt !== undefined) {
    // A failure earns that work no time.
    stopsAt = Math.min(Math.max(replyBy + record.bodyMs, endedAt) + settings.graceMs, stopsAt);
    graceMs = Math.max(stopsAt - workDueAt, 0);
  }

  const graceEndsAt = Math.max(stopsAt, Math.min(workDueAt, leftAt, stopsAt) + settings.graceMs);
  const awaitedUntil =
    graceEndsAt < Infinity ? graceEndsAt : (record.disconnectedAt ?? Infinity) + settings.graceMs;
  const toldAt = begun ? streamBy : replyBy;
  return {
    replyBy,
    streamBy,
    toldAt,
    answeredAt,
    workDueAt,
    graceMs,
    stopsAt,
    graceEndsAt,
    presumedEndedAt: Math.min(stopsAt, leftAt + afterHangUpMs),
    awaitedUntil,
  };
}
