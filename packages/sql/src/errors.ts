import { isCallerGone, isDeadlineExceeded } from '../../core/src';
import { keepTraceable, provenanceOf, shield, twinOf } from '../../core/src/resource';

/**
 * A twin of a scope's error, for one caller. knex writes a query's SQL and values into the message
 * of its error, and the original is shared with the request's signal, its calls and its events.
 */
export function ownCopyOf(reason: Error, service: string): Error {
  const isOurs = isDeadlineExceeded(reason) || isCallerGone(reason);
  if (!isOurs || isOutcomeUnknown(reason)) return reason;
  const twin = twinOf(reason);
  const provenance = provenanceOf(reason);
  return provenance ? shield(twin, { ...provenance, service, reported: reason }) : twin;
}

/** For a set-up that cannot work. It must not show the value, which may be a config with its password. */
export function unsupported(owner: string, mistake: string): TypeError {
  return new TypeError(`timebound: ${owner}: ${mistake}`);
}

const OUTCOME_UNKNOWN = 'ERR_OUTCOME_UNKNOWN';

/** Caused by `reason`, so it passes the same guards and is shielded alike. */
export function outcomeUnknown(reason: Error, doubt: string): Error {
  const error = new Error(`${reason.message}, and ${doubt}`, { cause: reason });
  return keepTraceable(Object.assign(error, { code: OUTCOME_UNKNOWN }));
}

function isOutcomeUnknown(error: NodeJS.ErrnoException): boolean {
  return error.code === OUTCOME_UNKNOWN;
}
