// Working callbacks have `if (error) throw error`, or log the error and then read the result. Any
// caller can make a query fail, with a short header or a closed tab, and so could end the process.

import {
  mayFollowFromDeadline,
  provenanceOf,
  type ServedRequest,
  shield,
} from '../../core/src/resource';

/**
 * Calls `callback`, which hands `error`, or with `undefined` a result, to the app. What it throws is
 * reported as an unhandled rejection of ours is, if either that or `error` was raised for a request. So
 * is a TypeError after the deadline of `request` has failed an earlier query, whose result is missing.
 *
 * @returns Whether it threw. Any other exception is the app's, and is rethrown.
 */
export function catchCallbackError(
  error: Error | undefined,
  callback: () => void,
  request?: ServedRequest,
): boolean {
  try {
    callback();
    return false;
  } catch (thrown) {
    const provenance = provenanceOf(thrown);
    if (!provenance && !provenanceOf(error) && !mayFollowFromDeadline(thrown, request))
      throw thrown;
    // The exception itself is not shielded, since the app may throw the same object elsewhere.
    const rejection = new Error('A database callback threw after its query was cancelled', {
      cause: thrown,
    });
    const reported = provenance?.reported ?? (thrown instanceof Error ? thrown : rejection);
    void Promise.reject(shield(rejection, { request: undefined, reported }));
    return true;
  }
}
