import type { ResponseHeaders } from '../wire/markers';
import type { RetryBudget } from './budget';

/** A failed attempt, as `retryOn` sees it. */
export interface FailedAttempt {
  /** What the attempt rejected with; `undefined` if it resolved with a status of 400 or more. */
  readonly error: unknown;
  /** `undefined` if no whole response arrived. */
  readonly status: number | undefined;
  /** The response's headers under lower-case names; empty if there is no response. */
  readonly headers: ResponseHeaders;
}

/** An attempt that is about to be sent, as `beforeRetry` sees it. */
export interface UpcomingRetry {
  /** Its number: 2 for the first retry. */
  readonly attempt: number;
  /** How the attempt before it failed; `undefined` for a hedge. */
  readonly failure: FailedAttempt | undefined;
  /** The request's headers. Changes apply to this attempt and those after it. */
  readonly headers: Headers;
}

/** The wait before retry n is random, from 0 to `min(maxMs, baseMs * 2 ** (n - 1))`. */
export interface BackoffOptions {
  /** @default 25 */
  baseMs?: number;
  /**
   * Also the longest `Retry-After` that is honoured with no deadline and no `timeoutMs`.
   * @default 1000
   */
  maxMs?: number;
}

/** The options of the call loop that do not depend on HTTP. */
export interface LoopOptions {
  /**
   * Time kept back from the ambient deadline to write our own reply.
   * @default 50
   */
  marginMs?: number;
  /**
   * Ceiling on the whole call: all attempts, the waits between them, and a buffered body.
   * @default Infinity
   */
  timeoutMs?: number;
  /**
   * Ceiling on one attempt, so that a hung one can be retried.
   * @default Infinity
   */
  attemptTimeoutMs?: number;
  /**
   * The most attempts to send, including the first and a hedge.
   * @default 3
   */
  attempts?: number;
  /**
   * No retry is sent with less time than this to give it.
   * @default 10
   */
  minAttemptMs?: number;
  /**
   * Exponential backoff with full jitter.
   * @default { baseMs: 25, maxMs: 1000 }
   */
  backoff?: BackoffOptions;
  /**
   * The budget that pays for retries and hedges.
   * @default one budget for the whole process
   */
  budget?: RetryBudget;
  /**
   * Sends one backup attempt if a read has no answer after this long. The first success wins and
   * the other attempt is aborted. A write is hedged only with `idempotent: true`.
   * @default Infinity
   */
  hedgeAfterMs?: number;
}

/** Options of `deadlineInterceptor` and `deadlineFetch`, and of one call through them. */
export interface CallOptions extends LoopOptions {
  /**
   * Overrides the request's `graceMs` for this call. With 0 it is aborted at the deadline and does
   * not count as a write: for a POST that only reads.
   * @default the `graceMs` of `deadline()`
   */
  graceMs?: number;
  /**
   * Whether a failure is worth a retry. It replaces this one test; every other gate still applies.
   * @default what `Stripe-Should-Retry` or `X-Should-Retry` says, or else 408, 429, 500, 502, 503,
   * 504, network faults and attempt timeouts
   * @example
   * retryOn: ({ status }) => status === 503
   */
  retryOn?: (failure: FailedAttempt) => boolean;
  /**
   * Runs just before each attempt after the first, and is awaited within the call's limits. If it
   * throws, the call rejects with that error.
   * @default none
   * @example
   * beforeRetry: async ({ headers }) => headers.set('Authorization', await sign())
   */
  beforeRetry?: (retry: UpcomingRetry) => unknown;
  /**
   * Whether the request is safe to repeat. One that is not is retried only if no server can have
   * received it.
   * @default true for GET, HEAD, OPTIONS, PUT, DELETE, or with an `Idempotency-Key` header
   */
  idempotent?: boolean;
  /**
   * The name under which the budget and the events count the call.
   * @default the URL's origin
   */
  service?: string | ((url: URL) => string);
  /**
   * The header, or headers, in which to announce the time left.
   * @default 'X-Timeout-Ms'
   */
  header?: string | readonly string[];
  /**
   * Which hosts are sent our headers. Limits apply to all.
   * @default true
   * @example
   * propagate: (url) => url.hostname.endsWith('.internal')
   */
  propagate?: boolean | ((url: URL) => boolean);
}
