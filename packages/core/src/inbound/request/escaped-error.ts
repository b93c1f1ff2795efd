// What an error that has escaped a handler means for the reply.

import { isDeadlineExceeded } from '../../deadline/errors';
import { DEFAULT_MARGIN_MS } from '../../deadline/margin';
import { provenanceOf } from '../../deadline/shield';
import type { Cause } from '../response/reply';
import type { RequestScope } from './scope';

/**
 * Why timebound should answer for `error`, or `undefined` if that is left to the framework.
 *
 * @param outOfTime Whether work for the request has been given up for lack of time.
 */
export function causeIn(
  error: unknown,
  request: RequestScope,
  outOfTime = false,
): Cause | undefined {
  if (request.begun || !request.settings.enforce) return undefined;
  if (isForeign(error, request) && !request.expired) return 'foreign';
  if (!isDeadlineExceeded(error)) return undefined;
  if (provenanceOf(error)?.shed) return 'shed';
  const spent = outOfTime || request.remainingMs() <= DEFAULT_MARGIN_MS;
  return spent ? 'deadline' : undefined;
}

/** Whether `error` comes from another request's deadline or hang-up. */
export function isForeign(error: unknown, request: RequestScope): boolean {
  const provenance = provenanceOf(error);
  return (
    provenance?.request !== undefined && provenance.request !== request && !provenance.ownLimit
  );
}
