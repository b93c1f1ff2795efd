import type { Priority } from '../support/priority';
import { PRIORITY, RETRY_ATTEMPT, TIMEOUT_GRACE, WRITE_UNDER_WAY } from './markers';
import { milliseconds, type TimeoutHeader } from './timeout-header';

/** What a callee is told with one attempt. */
export interface Announcement {
  /** The headers that carry `grantMs`. */
  readonly names: readonly TimeoutHeader[];
  /** The callee's time in whole milliseconds, or `Infinity` to announce none. */
  readonly grantMs: number;
  /** The whole milliseconds that we will wait beyond that, for a write. */
  readonly graceMs: number | undefined;
  readonly writeUnderWay: boolean;
  /** 0 for a first attempt made for a first attempt. */
  readonly retryAttempt: number;
  readonly priority: Priority;
}

export function requestHeaders(told: Announcement): Record<string, string> {
  const { names, grantMs, graceMs, retryAttempt, priority } = told;
  const headers: Record<string, string> = {};
  if (grantMs !== Infinity) for (const { name, format } of names) headers[name] = format(grantMs);
  if (graceMs !== undefined) headers[TIMEOUT_GRACE] = milliseconds.format(graceMs);
  if (told.writeUnderWay) headers[WRITE_UNDER_WAY] = '1';
  if (retryAttempt > 0) headers[RETRY_ATTEMPT] = String(retryAttempt);
  if (priority !== 'normal') headers[PRIORITY] = priority;
  return headers;
}
