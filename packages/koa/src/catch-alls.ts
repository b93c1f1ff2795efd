// A catch-all mounted after `deadline()` turns a deadline error into a 500 before we see it. From
// outside, that looks the same as a handler that caught the error and chose its reply, which must be
// left alone. Only the promises of the middleware in between tell the two apart, so they are recorded.

import type { ParameterizedContext } from 'koa';

const PROMISES = Symbol('timebound.promises');

type Context = ParameterizedContext & { [PROMISES]?: Promise<unknown>[] };

export function recordPromise(ctx: Context, promise: Promise<unknown>): Promise<unknown> {
  (ctx[PROMISES] ??= []).push(promise);
  return promise;
}

/** The errors that have escaped a middleware. Call it once the chain has settled. */
export async function getEscapedErrors(ctx: Context): Promise<unknown[]> {
  const errors: unknown[] = [];
  // A promise that is still pending was not awaited, and is not waited for.
  for (const promise of ctx[PROMISES] ?? []) {
    promise.catch((error: unknown) => errors.push(error));
  }
  await Promise.resolve();
  return errors;
}
