import type { IncomingHttpHeaders } from 'node:http';
import { MAX_TIMER_MS } from '../deadline/clock';
import { PRIORITIES, type Priority } from '../support/priority';
import {
  parseRetryAttempt,
  PRIORITY_KEY,
  RETRY_ATTEMPT_KEY,
  TIMEOUT_GRACE_KEY,
  WRITE_UNDER_WAY_KEY,
} from './markers';
import { parseRequestStart, queuedMs } from './request-start';
import { milliseconds, type TimeoutHeader } from './timeout-header';

/** Hears, once per header, of a value that had to be ignored. */
export interface JunkListener {
  onInvalidHeader(key: string, value: string): void;
}

/** The time that the caller gave: the smallest valid value, or `Infinity` if there is none. */
export function readTimeoutMs(
  headers: IncomingHttpHeaders,
  names: readonly TimeoutHeader[],
  junk: JunkListener,
): number {
  let ms = Infinity;
  for (const { key, parse } of names) {
    ms = Math.min(ms, read(headers, key, parse, Math.min, junk) ?? Infinity);
  }
  return ms > MAX_TIMER_MS ? Infinity : ms;
}

/** Which retry this request is, or is work for; 0 for a first attempt. */
export function readRetryAttempt(headers: IncomingHttpHeaders, junk: JunkListener): number {
  return read(headers, RETRY_ATTEMPT_KEY, parseRetryAttempt, Math.max, junk) ?? 0;
}

/** How much longer than its deadline the caller will wait for a write. */
export function readGraceMs(headers: IncomingHttpHeaders, junk: JunkListener): number {
  return read(headers, TIMEOUT_GRACE_KEY, milliseconds.parse, Math.min, junk) ?? 0;
}

export function readWriteUnderWay(headers: IncomingHttpHeaders, junk: JunkListener): boolean {
  return read(headers, WRITE_UNDER_WAY_KEY, parseFlag, Math.max, junk) === 1;
}

/** Of several priorities, the lowest counts. */
export function readPriority(headers: IncomingHttpHeaders, junk: JunkListener): Priority {
  const rank = read(headers, PRIORITY_KEY, parseRank, Math.max, junk);
  return rank === undefined ? 'normal' : (PRIORITIES[rank] as Priority);
}

function parseFlag(text: string): number | undefined {
  return text === '0' || text === '1' ? Number(text) : undefined;
}

function parseRank(text: string): number | undefined {
  const rank = PRIORITIES.indexOf(text.toLowerCase() as Priority);
  return rank === -1 ? undefined : rank;
}

/** The time spent upstream. Of several stamps the latest counts: a client may forge the first. */
export function readQueuedMs(
  headers: IncomingHttpHeaders,
  key: string,
  seenEpochMs: number,
  junk: JunkListener,
): number {
  const stampMs = read(headers, key, parseRequestStart, Math.max, junk);
  return stampMs === undefined ? 0 : queuedMs(stampMs, seenEpochMs);
}

/** Reads a numeric header that may be repeated or hold a list, choosing one value with `pick`. */
function read(
  headers: IncomingHttpHeaders,
  key: string,
  parse: (text: string) => number | undefined,
  pick: (a: number, b: number) => number,
  junk: JunkListener,
): number | undefined {
  const header = headers[key];
  if (header === undefined) return undefined;
  const text = String(header);
  let picked = parse(text);
  if (picked !== undefined) return picked;

  let clean = true;
  for (const part of text.split(',')) {
    const value = parse(part.trim());
    if (value === undefined) clean = false;
    else picked = pick(picked ?? value, value);
  }
  if (!clean) junk.onInvalidHeader(key, text);
  return picked;
}
