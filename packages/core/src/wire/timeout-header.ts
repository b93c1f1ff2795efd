import { MAX_TIMER_MS } from '../deadline/clock';
import type { Rule } from '../support/options';

export const TIMEOUT_HEADER = 'X-Timeout-Ms';

/** A header that carries the time left, and the grammar that its name implies. */
export interface TimeoutHeader {
  /** As the user spelt it, for sending. */
  readonly name: string;
  /** In lower case, for looking up. */
  readonly key: string;
  /** Whether it may hold the limit of one of a proxy's tries, after which the caller has more. */
  readonly perTry: boolean;
  /** Whole milliseconds, or `undefined` if `text` is not in this header's grammar. */
  parse(text: string): number | undefined;
  format(ms: number): string;
}

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const FRACTION = /^\.\d+$/;
const ZERO = '0'.charCodeAt(0);
const GRPC_TIMEOUT = /^(\d{1,8})([HMSmun])$/;
const GRPC_MAX_DIGITS = 99_999_999;
const GRPC_UNIT_NS = { H: 3600e9, M: 60e9, S: 1e9, m: 1e6, u: 1e3, n: 1 };

/** Every request pays for this, and a loop costs less than a RegExp followed by `Number`. */
function parseMilliseconds(text: string): number | undefined {
  let ms = 0;
  for (let at = 0; at < text.length; at++) {
    const digit = text.charCodeAt(at) - ZERO;
    if (digit < 0 || digit > 9) return at > 0 && FRACTION.test(text.slice(at)) ? ms : undefined;
    ms = ms * 10 + digit;
  }
  return text === '' ? undefined : ms;
}

export const milliseconds: Pick<TimeoutHeader, 'parse' | 'format'> = {
  parse: parseMilliseconds,
  format: (ms) => String(Math.min(ms, MAX_TIMER_MS)),
};

const grpc: Pick<TimeoutHeader, 'parse' | 'format'> = {
  parse(text: string): number | undefined {
    const [, amount, unit] = GRPC_TIMEOUT.exec(text) ?? [];
    if (!unit) return undefined;
    return Math.floor((Number(amount) * GRPC_UNIT_NS[unit as keyof typeof GRPC_UNIT_NS]) / 1e6);
  },
  format: (ms) =>
    ms <= GRPC_MAX_DIGITS ? `${ms}m` : `${Math.floor(Math.min(ms, MAX_TIMER_MS) / 1000)}S`,
};

export const HEADER_NAME: Rule = {
  expected: 'a header name',
  accepts: (value) => typeof value === 'string' && TOKEN.test(value),
};

export const HEADER_NAMES: Rule = {
  expected: 'a header name or a non-empty list of them',
  accepts(value: unknown): boolean {
    const names = [value].flat();
    return names.length > 0 && names.every(HEADER_NAME.accepts);
  },
};

/** The headers that the `header` option names, each once. */
export function timeoutHeaders(names: string | readonly string[]): TimeoutHeader[] {
  const byKey = new Map([names].flat().map((name) => [name.toLowerCase(), name]));
  return [...byKey].map(([key, name]) => ({
    name,
    key,
    perTry: key === 'x-envoy-expected-rq-timeout-ms',
    ...(key === 'grpc-timeout' ? grpc : milliseconds),
  }));
}

export const DEFAULT_TIMEOUT_HEADERS: readonly TimeoutHeader[] = timeoutHeaders(TIMEOUT_HEADER);
