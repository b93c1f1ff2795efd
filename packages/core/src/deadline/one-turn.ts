// A shared queue starts its next job in the async context of the request whose job has just failed.
// That job is another request's, and refusing it would fail a bystander. It cannot be told from the
// failed request's own next step, except by waiting: a handler that ends in the meantime cannot be
// the one that waits for the job, and its deadline then no longer governs.

import { setImmediate } from '../support/real-timers';

/** Express spends an immediate on each router that an error leaves, so the turn takes a few. */
const IMMEDIATES = 4;

/** Calls `retry` once the handler has had its chance to end. It reads the ambient scope again. */
export function afterOneTurn(retry: () => void): void {
  let left = IMMEDIATES;
  const wait = (): void => void (left-- > 0 ? setImmediate(wait) : retry());
  wait();
}
