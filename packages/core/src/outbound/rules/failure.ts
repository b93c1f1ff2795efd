// What kind of failure an attempt met. Pure.

import { findCause } from '../../support/causes';
import type { ResponseHeaders } from '../../wire/markers';
import type { FailedAttempt } from '../options';
import { getTunnelStatus, isTunnelInterrupted } from './tunnel';

/** The connections that a client keeps to one host. */
export interface SocketPool {
  /** The agent, or whatever else holds the connections. */
  readonly owner: object;
  readonly host: string;
  closeIdle(): void;
}

/** A failed attempt, as its transport reads it. */
export interface Failure extends FailedAttempt {
  /** What the transport knows beyond the error's code. */
  readonly fault?: 'network' | 'timeout';
  /** The transport is sure that no redirect came before the failure. */
  readonly direct?: boolean;
  /** The pool that the connection came from, if it had been used before. */
  readonly reusedFrom?: SocketPool;
}

const RETRYABLE_STATUSES = new Set<unknown>([408, 429, 500, 502, 503, 504]);

/** Codes that only a connection that was never made can give. */
const NEVER_CONNECTED = new Set<unknown>([
  'ECONNREFUSED',
  'ENOTFOUND',
  'EAI_AGAIN',
  'UND_ERR_CONNECT_TIMEOUT',
]);

const CLOSED_BY_PEER = new Set<unknown>(['ECONNRESET', 'EPIPE', 'UND_ERR_SOCKET']);

/** A bad certificate or URL is not among these: it would fail the same way again. */
const NETWORK_FAULTS = new Set<unknown>([
  ...NEVER_CONNECTED,
  ...CLOSED_BY_PEER,
  'EADDRNOTAVAIL',
  'EHOSTDOWN',
  'EHOSTUNREACH',
  'ENETDOWN',
  'ENETUNREACH',
  'ETIMEDOUT',
  'ERR_HTTP2_GOAWAY_SESSION',
  'ERR_HTTP2_SESSION_ERROR',
  'ERR_HTTP2_STREAM_CANCEL',
  'ERR_HTTP2_STREAM_ERROR',
  'UND_ERR_BODY_TIMEOUT',
  'UND_ERR_HEADERS_TIMEOUT',
  // undici's code for an HTTP/2 stream that the server has cancelled, or closed with no answer.
  'UND_ERR_INFO',
  'UND_ERR_RES_CONTENT_LENGTH_MISMATCH',
]);

export function isFailureStatus(status: number): boolean {
  return status >= 400;
}

/** The failure of an attempt that got no response. */
export function unanswered(error: unknown, known?: Partial<Failure>): Failure {
  return { error, status: undefined, headers: {}, ...known };
}

/** What the user's callbacks are shown. */
export function publicPart({ error, status, headers }: Failure): FailedAttempt {
  return { error, status, headers };
}

/** Whether the callee says that a retry can help, as Stripe does, and OpenAI and others. */
export function adviceIn(headers: ResponseHeaders): boolean | undefined {
  const advice = headers['stripe-should-retry'] ?? headers['x-should-retry'];
  return advice === 'true' || advice === 'false' ? advice === 'true' : undefined;
}

/** Whether the same request may well succeed a moment later. */
export function isTransient({ error, status, fault }: Failure): boolean {
  if (status !== undefined) return RETRYABLE_STATUSES.has(status);
  return fault !== undefined || isNetworkFault(error);
}

export function isNetworkFault(error: unknown): boolean {
  return neverConnected(error) || !!findCause(error, ({ code }) => NETWORK_FAULTS.has(code));
}

/** The pool of a kept-alive connection that turned out to be closed at the other end. */
export function poolOfDeadSocket({ error, reusedFrom }: Failure): SocketPool | undefined {
  return findCause(error, ({ code }) => CLOSED_BY_PEER.has(code)) && reusedFrom;
}

/** Whether no server can have received the request, which makes any method safe to send again. */
export function wasNeverReceived({ error, status, direct }: Failure): boolean {
  return status === undefined && direct === true && neverConnected(error);
}

function neverConnected(error: unknown): boolean {
  return !!findCause(error, (cause) => isConnectFailure(cause) || isTransientTunnelFailure(cause));
}

function isConnectFailure({ code, syscall, phase }: Record<string, unknown>): boolean {
  return (
    NEVER_CONNECTED.has(code) || syscall === 'connect' || phase === 'connect' || phase === 'tls'
  );
}

/** A proxy's 403 or 407 is excluded: another attempt would get the same status. */
function isTransientTunnelFailure(error: Record<string, unknown>): boolean {
  return RETRYABLE_STATUSES.has(getTunnelStatus(error)) || isTunnelInterrupted(error);
}

/** The code to report for a failure without a response. axios's `ERR_NETWORK` hides a better one. */
export function codeOf({ error, status }: Failure): string | undefined {
  if (status !== undefined) return undefined;
  const coded =
    findCause<{ code: string }>(error, ({ code }) => NETWORK_FAULTS.has(code)) ??
    findCause<{ code: string }>(error, ({ code }) => typeof code === 'string');
  return coded?.code;
}

/** Gives `error` a cause, as its constructor would have. */
export function withCause(error: Error, cause: unknown): Error {
  return Object.defineProperty(error, 'cause', {
    value: cause,
    writable: true,
    configurable: true,
  });
}
