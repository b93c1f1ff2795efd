// Two habits of Sequelize that would undo a stop.

import { isCallerGone, isDeadlineExceeded } from '../../core/src';
import type { ErrorMatcher, Orm, QueryInterface, QueryRetry } from './internals';

function isStop(error: unknown): boolean {
  return isDeadlineExceeded(error) || isCallerGone(error);
}

/**
 * The `retry` option may match our errors. A retry would then join an overloaded queue again, or
 * come when the request is over and no deadline is left to keep a write from being repeated.
 */
export function neverRetryStops(orm: Orm): void {
  const query = orm.query.bind(orm);
  orm.query = (sql, options): Promise<unknown> => {
    const own = options?.retry ?? orm.options.query?.retry;
    const match = own && 'match' in own ? own.match : orm.options.retry?.match;
    if (namesTextsOnly(match)) return query(sql, options);
    return query(sql, { ...options, retry: { ...own, match: unlessStop(match) } });
  };
}

/** As Sequelize's default does. A text must equal an error's whole message, so it matches none by chance. */
function namesTextsOnly(match: QueryRetry['match']): boolean {
  return Array.isArray(match) && match.length > 0 && match.every((one) => typeof one === 'string');
}

/** Every release takes a class as a matcher, and tests it with `instanceof`. */
function unlessStop(match: QueryRetry['match']): ErrorMatcher {
  const test = (error: Error): boolean => {
    const matchers = [match || []].flat();
    if (isStop(error)) return false;
    return matchers.length === 0 || matchers.some((matcher) => matches(matcher, error));
  };
  return Object.defineProperty(test, Symbol.hasInstance, { value: test });
}

function matches(matcher: ErrorMatcher, error: Error): boolean {
  const texts = [error.message, String(error)];
  if (matcher instanceof RegExp) return texts.some((text) => matcher.test(text));
  if (typeof matcher !== 'function') return texts.includes(matcher);
  const isClass = matcher.prototype !== undefined;
  return isClass ? error instanceof matcher : !!(matcher as (error: Error) => unknown)(error);
}

/**
 * Sequelize runs a transaction's `afterCommit` hooks even if its COMMIT fails. One that was stopped
 * is known to have been rolled back, so nobody must be told that it went through.
 */
export function skipHooksOfStoppedCommits(queries: QueryInterface): void {
  const commit = queries.commitTransaction.bind(queries);
  queries.commitTransaction = async (transaction, options): Promise<unknown> => {
    try {
      return await commit(transaction, options);
    } catch (error) {
      const { original } = error as { original?: { code?: string } };
      const mayHaveCommitted = original?.code === 'ERR_OUTCOME_UNKNOWN';
      if (isStop(error) && !mayHaveCommitted) transaction._afterCommitHooks = [];
      throw error;
    }
  };
}
