import type { ClientRequest } from 'node:http';
import { bindMethod, context } from '../deadline/context';

/**
 * Runs the request's events, and the parser that `onSocket` gives it, under the ambient deadline.
 * They would otherwise take their context from the pool, which has none.
 */
export function bindToDeadline(req: ClientRequest): void {
  const scope = context.getStore();
  if (!scope) return;
  bindMethod(req, 'emit', scope);
  bindMethod(req, 'onSocket', scope);
}

/**
 * Node keeps the options of a socket's first request for as long as the socket lives. axios puts
 * closures there that hold the whole call: its body, its response and its deadline.
 */
export function withoutRedirectHooks(options: object): object {
  return { __proto__: null, ...options, beforeRedirect: undefined, beforeRedirects: undefined };
}
