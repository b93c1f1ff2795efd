import { DEFAULT_MARGIN_MS } from '../deadline/margin';
import {
  BOOLEAN,
  checkOptions,
  DURATION,
  either,
  FUNCTION,
  integerFrom,
  LIMIT,
  NAME,
  OBJECT,
  type Rules,
} from '../support/options';
import {
  DEFAULT_TIMEOUT_HEADERS,
  HEADER_NAMES,
  type TimeoutHeader,
  timeoutHeaders,
} from '../wire/timeout-header';
import { defaultBudget, type RetryBudget } from './budget';
import type { BackoffOptions, CallOptions, LoopOptions } from './options';

/** Options that have been checked and completed. */
export interface CallSettings
  extends Omit<CallOptions, keyof LoopOptions | 'header'>, Required<LoopOptions> {
  readonly backoff: Required<BackoffOptions>;
  readonly headers: readonly TimeoutHeader[];
  readonly propagate: NonNullable<CallOptions['propagate']>;
}

const DEFAULTS: CallSettings = {
  marginMs: DEFAULT_MARGIN_MS,
  timeoutMs: Infinity,
  attemptTimeoutMs: Infinity,
  attempts: 3,
  minAttemptMs: 10,
  backoff: { baseMs: 25, maxMs: 1000 },
  budget: defaultBudget,
  hedgeAfterMs: Infinity,
  headers: DEFAULT_TIMEOUT_HEADERS,
  propagate: true,
};

export const LOOP_RULES: Rules<LoopOptions> = {
  marginMs: DURATION,
  timeoutMs: LIMIT,
  attemptTimeoutMs: LIMIT,
  attempts: integerFrom(1),
  minAttemptMs: DURATION,
  backoff: OBJECT,
  budget: {
    expected: 'a RetryBudget',
    accepts(value: unknown): boolean {
      const budget = value as Partial<RetryBudget> | null;
      return FUNCTION.accepts(budget?.tryRetry) && FUNCTION.accepts(budget?.recordCall);
    },
  },
  hedgeAfterMs: LIMIT,
};

const CALL_RULES: Rules<CallOptions> = {
  ...LOOP_RULES,
  graceMs: DURATION,
  retryOn: FUNCTION,
  beforeRetry: FUNCTION,
  idempotent: BOOLEAN,
  service: either(NAME, FUNCTION),
  header: HEADER_NAMES,
  propagate: either(BOOLEAN, FUNCTION),
};

const BACKOFF_RULES: Rules<BackoffOptions> = { baseMs: DURATION, maxMs: DURATION };

/** Checks `options` and lays them over `base`. `owner` names the caller in an error. */
export function callSettings(
  owner: string,
  options: CallOptions | undefined,
  base = DEFAULTS,
  rules: Partial<Rules<CallOptions>> = CALL_RULES,
): CallSettings {
  if (options === undefined) return base;
  const { header, backoff, ...plain } = checkOptions(owner, options, rules as Rules<CallOptions>);
  return {
    ...base,
    ...plain,
    headers: header === undefined ? base.headers : timeoutHeaders(header),
    backoff: backoff
      ? { ...base.backoff, ...checkOptions(`${owner}: backoff`, backoff, BACKOFF_RULES) }
      : base.backoff,
  };
}
