// A request's account of its time, as metrics of https://www.w3.org/TR/server-timing/:
//
//   Server-Timing: timebound-limit;dur=300;kind=local, timebound;dur=290;desc="postgres"
//
// Names are cleaned on the way in and on the way out, so a callee's text is never passed on as is.

import type { Account } from '../deadline/served-request';
import type { CalleeLimit, LimitKind, SpentTime } from '../support/event-types';

export const SERVER_TIMING = 'Server-Timing';
export const SERVER_TIMING_KEY = 'server-timing';

/** Stands between a callee and a name from its own account. */
export const HOP = ' > ';

export const MAX_ENTRIES = 10;
const MAX_DEPTH = 6;
const MAX_HOP_LENGTH = 100;

/** By default nginx answers 502 to a response whose headers together pass 4 kB. */
const MAX_HEADER_LENGTH = 1024;

const SPENT = 'timebound';
const LIMIT = 'timebound-limit';

/** The limits that a service sets for itself. Any other is its caller's, who knows of it. */
const OWN_LIMITS: readonly LimitKind[] = ['local', 'step', 'call', 'attempt', 'client', 'default'];

// The text between delimiters, which do not count inside quotes. The closing quote is optional, so
// that neither pattern ever backtracks.
const METRICS = /(?:[^,"]|"(?:[^"\\]|\\.)*"?)+/g;
const PARAMETERS = /(?:[^;"]|"(?:[^"\\]|\\.)*"?)+/g;

/** Such as `queue`, which every shed request names. */
const PLAIN_NAME = new RegExp(`^\\w{0,${MAX_HOP_LENGTH}}$`);

type HeaderValue = string | number | readonly string[] | undefined;

export function isOwnLimit(kind: string | undefined): kind is LimitKind {
  return OWN_LIMITS.includes(kind as LimitKind);
}

/**
 * The header's new value, which may be empty. Other people's metrics in `current` stay. Ours, which
 * a proxy may have copied from its callee's reply, give way to `account`.
 */
export function writeServerTiming(current: HeaderValue, account: Account | undefined): string {
  const others = metricsOf(current).filter((metric) => !isOurs(metric));
  return [...(account ? format(account) : []), ...others].join(', ');
}

/** The account in a reply's header, or `undefined` if it holds none. */
export function readServerTiming(header: HeaderValue): Account | undefined {
  const spent: SpentTime[] = [];
  let ranOut: CalleeLimit | undefined;
  for (const metric of metricsOf(header).filter(isOurs)) {
    const parameters = parametersOf(metric);
    const duration = parameters.get('dur') ?? '';
    if (!/^\d{1,10}(\.\d+)?$/.test(duration)) continue;
    const ms = Math.round(Number(duration));
    const name = clean(parameters.get('desc') ?? '');
    const kind = parameters.get('kind');
    if (nameOf(metric) === SPENT) {
      if (name !== '' && spent.length < MAX_ENTRIES) spent.push({ name, ms });
    } else if (isOwnLimit(kind)) {
      ranOut ??= { service: name, limit: kind, limitMs: ms };
    }
  }
  return spent.length > 0 || ranOut ? { spent, ranOut } : undefined;
}

/** As many metrics as fit, the limit first. */
function format({ spent, ranOut }: Account): string[] {
  const metrics = spent.slice(0, MAX_ENTRIES).map(({ name, ms }) => metricOf(SPENT, ms, name));
  if (ranOut) {
    metrics.unshift(`${metricOf(LIMIT, ranOut.limitMs, ranOut.service)};kind=${ranOut.limit}`);
  }
  let length = 0;
  return metrics.filter((metric) => (length += metric.length + ', '.length) <= MAX_HEADER_LENGTH);
}

function metricOf(metric: string, ms: number, name: string): string {
  return `${metric};dur=${Math.round(ms)}${name && `;desc="${clean(name)}"`}`;
}

/** Keeps what an origin or a plain name can hold. Of too long a chain, it keeps the two ends. */
function clean(name: string): string {
  if (PLAIN_NAME.test(name)) return name;
  const hops = name.split(HOP);
  if (hops.length > MAX_DEPTH) hops.splice(1, hops.length - MAX_DEPTH + 1, '...');
  return hops
    .map((hop) => hop.slice(0, MAX_HOP_LENGTH).replace(/(:\/\/)|[^\w .:[\]-]/g, keepSchemeOnly))
    .join(HOP);
}

function keepSchemeOnly(_match: string, endOfScheme: string | undefined): string {
  return endOfScheme ?? '_';
}

function metricsOf(header: HeaderValue): string[] {
  if (header === undefined) return [];
  return (String(header).match(METRICS) ?? []).map((metric) => metric.trim()).filter(Boolean);
}

function nameOf(metric: string): string | undefined {
  return metric.split(';', 1)[0]?.trim();
}

function isOurs(metric: string): boolean {
  const name = nameOf(metric);
  return name === SPENT || name === LIMIT;
}

/** Names are in lower case, and values unquoted. Of a repeated parameter, the first counts. */
function parametersOf(metric: string): Map<string, string> {
  const pairs = (metric.match(PARAMETERS) ?? []).map((parameter): [string, string] => {
    const [key = '', ...rest] = parameter.split('=');
    const value = rest.join('=').trim();
    return [key.trim().toLowerCase(), value.replace(/^"|"$|\\(.)/g, '$1')];
  });
  return new Map(pairs.reverse());
}
