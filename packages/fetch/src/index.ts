import { Call, type CallOptions, callSettings, observeUndici } from '../../core/src/outbound';
import { forwarder, isForwarded, membersOf } from './forward';
import { FetchTransport } from './transport';

export type { CallOptions };

/** fetch's `init`, with the options of one call. */
export interface DeadlineRequestInit extends RequestInit {
  /** Overrides the options of `deadlineFetch` for this call; `false` leaves it to plain fetch. */
  deadline?: CallOptions | false;
}

/** A function with the signature of `fetch`. */
export type DeadlineFetch = (
  input: string | URL | Request,
  init?: DeadlineRequestInit,
) => Promise<Response>;

/**
 * A `fetch` that holds each call to the ambient deadline, passes on the time left, and retries what
 * is safe to retry within the budget. It rejects with `DeadlineExceededError` or `CallerGoneError`.
 *
 * @example
 * const fetch = deadlineFetch({ attemptTimeoutMs: 300 });
 */
export function deadlineFetch(options?: CallOptions): DeadlineFetch {
  const settings = callSettings('deadlineFetch()', options);
  observeUndici();
  const fetchAtSetUp = fetch;
  const forward = forwarder(fetchAtSetUp, fetchWithDeadline);
  return fetchWithDeadline;

  async function fetchWithDeadline(
    input: string | URL | Request,
    init?: DeadlineRequestInit,
  ): Promise<Response> {
    if (isForwarded(input, init)) return fetchAtSetUp(input, init);
    if (init?.deadline === false) return forward(input, membersOf(init));
    const transport = new FetchTransport(forward, input, init ?? {});
    const own = callSettings('deadline', init?.deadline, settings);
    // As with axios, a call that a handler makes just before it replies is then not held to its time.
    await Promise.resolve();
    return new Call(transport, own).run();
  }
}
