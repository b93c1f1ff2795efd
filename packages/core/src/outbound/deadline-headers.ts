import { now } from '../deadline/clock';
import { currentScope } from '../deadline/context';
import { DURATION, NAME, type Rules } from '../support/options';
import { HEADER_NAMES } from '../wire/timeout-header';
import { requestHeaders } from '../wire/write';
import { CallTime } from './loop/time';
import type { CallOptions } from './options';
import { planAttempt } from './rules/limits';
import { callSettings } from './settings';

/** Options of {@link deadlineHeaders}. */
export interface DeadlineHeadersOptions extends Pick<CallOptions, 'marginMs' | 'header'> {
  /**
   * The method of the request that is to be sent. A write also announces its grace.
   * @default 'GET'
   */
  method?: string;
}

const RULES: Rules<DeadlineHeadersOptions> = {
  marginMs: DURATION,
  header: HEADER_NAMES,
  method: NAME,
};

/**
 * The headers that a call would send now, for a client or proxy that has no adapter: the time left
 * less the margin, if there is a deadline, and whatever else the request being served passes on.
 *
 * @throws `DeadlineExceededError` or `CallerGoneError`, where a call would be refused.
 * @example
 * http.get(url, { headers: deadlineHeaders(), signal: currentDeadline()?.signal });
 */
export function deadlineHeaders(options?: DeadlineHeadersOptions): Record<string, string> {
  const settings = callSettings('deadlineHeaders()', options, undefined, RULES);
  const client = { method: options?.method?.toUpperCase() ?? 'GET', clientTimeoutMs: Infinity };
  const time = new CallTime(settings, client, currentScope(), now());
  if (time.scope?.stopped || time.beginsTooLate) throw time.errorAt('deadline');

  // The write is not under way until the client sends it, which the request sees for itself.
  const { writeUnderWay, looksLikeWrite, request } = time;
  const toEarnMs = looksLikeWrite && !writeUnderWay ? request?.graceMs : undefined;
  const plan = planAttempt(time.left(time.startedAt, time.graceMs(toEarnMs)), settings);
  const facts = { retries: 0, followsWrite: writeUnderWay };
  return requestHeaders(time.announce(plan, facts, writeUnderWay || Boolean(toEarnMs)));
}
