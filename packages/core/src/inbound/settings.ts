import type { IncomingMessage } from 'node:http';
import { DEFAULT_GRACE_MS } from '../deadline/margin';
import { PRIORITIES, type Priority } from '../support/priority';
import {
  BOOLEAN,
  checkOptions,
  checkValue,
  DURATION,
  either,
  FUNCTION,
  LIMIT,
  required,
  type Rule,
  type Rules,
} from '../support/options';
import { warnOnce } from '../support/warn';
import {
  DEFAULT_TIMEOUT_HEADERS,
  HEADER_NAME,
  HEADER_NAMES,
  type TimeoutHeader,
  timeoutHeaders,
} from '../wire/timeout-header';
import type { DeadlineOptions } from './options';

type Defaulted = 'graceMs' | 'assumeWrites' | 'streamLimitMs' | 'admission' | 'enforce';

/** Options that have been checked and completed. */
export interface RequestSettings
  extends
    Required<Pick<DeadlineOptions, 'limitMs' | Defaulted>>,
    Pick<DeadlineOptions, 'trustHeader' | 'onTimeout' | 'cancelOnDisconnect' | 'priority'> {
  readonly headers: readonly TimeoutHeader[];
  /** `requestStartHeader`, in lower case. */
  readonly startKey: string | undefined;
}

/** One `deadline()` middleware. */
export interface Declaration {
  /** The settings of a request that meets no `deadline()` before this one. */
  readonly settings: RequestSettings;
  /** Those that it names, to lay over an earlier one's. */
  readonly named: Partial<RequestSettings>;
}

const DEFAULTS: RequestSettings = {
  limitMs: Infinity,
  headers: DEFAULT_TIMEOUT_HEADERS,
  graceMs: DEFAULT_GRACE_MS,
  assumeWrites: true,
  trustHeader: undefined,
  priority: undefined,
  onTimeout: undefined,
  cancelOnDisconnect: undefined,
  streamLimitMs: Infinity,
  startKey: undefined,
  admission: true,
  enforce: true,
};

const PRIORITY: Rule = {
  expected: "'critical', 'normal', 'low'",
  accepts: (value) => PRIORITIES.includes(value as Priority),
};

const RULES: Rules<DeadlineOptions> = {
  limitMs: required(LIMIT),
  graceMs: DURATION,
  assumeWrites: BOOLEAN,
  header: HEADER_NAMES,
  priority: either(PRIORITY, FUNCTION),
  trustHeader: either(BOOLEAN, FUNCTION),
  onTimeout: FUNCTION,
  cancelOnDisconnect: BOOLEAN,
  streamLimitMs: LIMIT,
  requestStartHeader: HEADER_NAME,
  admission: either(BOOLEAN, FUNCTION),
  enforce: BOOLEAN,
};

export function checkSettings<Req extends IncomingMessage>(
  options: DeadlineOptions<Req>,
): Declaration {
  const given = checkOptions('deadline()', options as DeadlineOptions, RULES);
  const { header, requestStartHeader, ...plain } = given;
  const named = {
    ...plain,
    ...(header && { headers: timeoutHeaders(header) }),
    ...(requestStartHeader && { startKey: requestStartHeader.toLowerCase() }),
  };
  return { settings: { ...DEFAULTS, ...named }, named };
}

/** The answer of an option that may be a predicate. A throw or a promise is a no. */
export function allows(
  settings: RequestSettings,
  name: 'trustHeader' | 'admission',
  req: IncomingMessage,
): boolean {
  const option = settings[name];
  if (typeof option !== 'function') return option === true;
  try {
    return Boolean(synchronous(option(req)));
  } catch (error) {
    warnOnce(option, `${name} failed, which counts as false`, error);
    return false;
  }
}

/** What the `priority` option says. `undefined`, which a fault gives too, leaves it to the caller. */
export function priorityOf(
  { priority }: RequestSettings,
  req: IncomingMessage,
): Priority | undefined {
  if (typeof priority !== 'function') return priority;
  try {
    const chosen = synchronous(priority(req));
    if (chosen !== undefined) checkValue('deadline()', "priority's result", chosen, PRIORITY);
    return chosen;
  } catch (error) {
    warnOnce(priority, 'priority failed, and is ignored', error);
    return undefined;
  }
}

/** Refuses a promise from a callback that must answer at once, without leaving it unhandled. */
export function synchronous<Result>(result: Result): Result {
  if (typeof (result as Partial<Promise<unknown>> | undefined)?.then !== 'function') return result;
  Promise.resolve(result).catch(() => {});
  throw new TypeError('It must be synchronous, and returned a promise');
}
