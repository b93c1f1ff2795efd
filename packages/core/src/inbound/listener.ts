import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import { checkValue, FUNCTION } from '../support/options';
import type { Adapter, Lifecycle } from './adapter';
import { createEntry } from './enter';
import type { DeadlineOptions } from './options';
import { isPromise } from './request/handlers';

type Listener = (req: IncomingMessage, res: ServerResponse) => unknown;

const PLAIN: Adapter = { hidesReply: true };

/**
 * Gives each request of a plain `node:http` listener a deadline: the smaller of `limitMs` and what
 * its caller has left. At expiry the request is answered 504 and its work is cancelled. The listener
 * finds its deadline with `currentDeadline()`.
 *
 * @example
 * http.createServer(deadline({ limitMs: 2000 }, async (req, res) => res.end(await page(req))));
 */
export function deadline(options: DeadlineOptions, listener: Listener): RequestListener {
  const enter = createEntry(options);
  checkValue('deadline()', 'listener', listener, FUNCTION);
  return function deadline(this: unknown, req, res) {
    const lifecycle = enter(req, res, PLAIN);
    lifecycle.start(() => {
      try {
        const result = listener.call(this, req, res);
        lifecycle.follow(result);
        if (isPromise(result)) void result.catch((error: unknown) => onError(lifecycle, error));
      } catch (error) {
        onError(lifecycle, error);
      }
    });
  };
}

/** Any error but timebound's own goes where it would have gone: to Node. */
function onError(lifecycle: Lifecycle, error: unknown): void {
  lifecycle.onError(error);
  if (!lifecycle.absorb(error)) throw error;
}
