// Identifies the middleware that `deadline()` returns. A function's name cannot: apps use it too.

/** An enumerable string key, because tracers copy only those to the wrapper of a handler. */
const MARKER = 'timebound.deadline';

export function markMiddleware<Middleware extends object>(middleware: Middleware): Middleware {
  return Object.assign(middleware, { [MARKER]: true });
}

export function isDeadlineMiddleware(handler: object): boolean {
  return MARKER in handler;
}
