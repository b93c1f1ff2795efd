// The promises of a request's handlers. Most requests end in time, and then nobody needs to know when
// those settle. So they are only listed, and are subscribed to once something has been given up.

import { types } from 'node:util';

/** One promise, or the newest and those before it. Most requests have one, and need no list. */
export type Listed = Promise<unknown> | [Promise<unknown>, Listed];

/** Hears of the handlers that were still running when it began to listen. */
export interface HandlerListener {
  readonly scope: { runningHandlers: number };
  onError(error: unknown): void;
  onLastHandlerSettled(): void;
}

/** Any other thenable, such as a query builder, may do its work again for each `then`. */
export function isPromise(result: unknown): result is Promise<unknown> {
  // The first is quick, and the second knows those of another realm.
  return result instanceof Promise || types.isPromise(result);
}

export function watchHandlers(listed: Listed | undefined, listener: HandlerListener): void {
  let rest = listed;
  for (; Array.isArray(rest); rest = rest[1]) watch(rest[0], listener);
  if (rest) watch(rest, listener);
}

function watch(promise: Promise<unknown>, listener: HandlerListener): void {
  const { scope } = listener;
  let wasRunning = false;
  const settle = (): void => {
    if (--scope.runningHandlers === 0 && wasRunning) listener.onLastHandlerSettled();
  };
  scope.runningHandlers++;
  void promise.then(settle, (error: unknown) => {
    // On Express, an error with no error handler ahead of it reaches us in no other way.
    if (wasRunning) listener.onError(error);
    settle();
  });
  // A promise that had settled already calls back ahead of this one.
  void Promise.resolve().then(() => (wasRunning = true));
}
