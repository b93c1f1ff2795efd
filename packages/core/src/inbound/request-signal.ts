// Node aborts `req.signal` when the connection closes before the response has finished. The timeout
// response finishes it, so a handler that waits on that signal would never be cancelled.

import { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import type { Scope } from '../deadline/scope';
import { pin } from '../support/patch';

/** Where Node keeps the signal's controller, once `signal` has been read. It has no public name. */
const CONTROLLER = Object.getOwnPropertySymbols(
  new IncomingMessage(null as unknown as Socket),
).find(({ description }) => description === 'kAbortController') as symbol;

/** Aborts `req.signal` with the reason of `scope`, which must have expired. */
export function abortRequestSignal(req: IncomingMessage, scope: Scope): void {
  // `undefined` on an HTTP/2 request, which has no signal.
  const controller = Reflect.get(req, CONTROLLER) as AbortController | null | undefined;
  if (controller) controller.abort(scope.reason);
  else if (controller === null && !Object.hasOwn(req, 'signal')) {
    pin(req, 'signal', () => scope.signal);
  }
}
