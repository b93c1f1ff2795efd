/** On a request: this is retry number n, or work done for one. It is not to be retried further. */
export const RETRY_ATTEMPT = 'X-Retry-Attempt';
export const RETRY_ATTEMPT_KEY = 'x-retry-attempt';

/** On a request: if its handler has started, the caller will wait this much past the deadline. */
export const TIMEOUT_GRACE = 'X-Timeout-Grace-Ms';
export const TIMEOUT_GRACE_KEY = 'x-timeout-grace-ms';

/**
 * On a request: it is a later step of a write. Such a step may be sent with a few milliseconds left,
 * and a callee that gave up then would tear the write.
 */
export const WRITE_UNDER_WAY = 'X-Write-Under-Way';
export const WRITE_UNDER_WAY_KEY = 'x-write-under-way';

/** On a request: `critical` or `low`. */
export const PRIORITY = 'X-Priority';
export const PRIORITY_KEY = 'x-priority';

/** On a 5xx response: a call further down has had its retries. */
export const RETRY_EXHAUSTED = 'X-Retry-Exhausted';

/**
 * On a 504: it was the caller's time that ran out. Each hop keeps a margin, so from two hops away
 * such a 504 arrives early, and would pass for an ordinary failure that is worth a retry.
 */
export const DEADLINE_EXPIRED = 'X-Deadline-Expired';

/** Response headers under lower-case names. */
export type ResponseHeaders = Readonly<Record<string, string | undefined>>;

export function hasMarker(
  headers: ResponseHeaders,
  marker: typeof RETRY_EXHAUSTED | typeof DEADLINE_EXPIRED,
): boolean {
  const values = headers[marker.toLowerCase()]?.split(',') ?? [];
  return values.some((value) => value.trim() === '1');
}

export function parseRetryAttempt(text: string): number | undefined {
  return /^\d{1,9}$/.test(text) ? Number(text) : undefined;
}
