// Records the promises of an app's middleware, for catch-alls.ts. Koa has no hook for them, and apps
// find their middleware by identity. So an entry of `app.middleware` is substituted only while Koa
// reads it, and is restored before the app's function runs.

import type Koa from 'koa';
import type { Middleware, Next, ParameterizedContext } from 'koa';
import { recordPromise } from './catch-alls';

/** On the context of a request that is recorded from index 0. */
const IS_RECORDED = Symbol('timebound.isRecorded');

type Context = ParameterizedContext & { [IS_RECORDED]?: boolean };

type HandleRequest = (ctx: Context, dispatch: (ctx: Context) => Promise<unknown>) => unknown;

/** The arrays that the dispatcher does not read lazily, as with a custom `compose`. */
const unsupportedArrays = new WeakSet<Middleware[]>();
const appsWithRequestHook = new WeakSet<Koa>();

/** The array in which `enterMiddleware` stands for `substitutedMiddleware`, at `substitutedIndex`. */
let substitutedArray: Middleware[] | undefined;
let substitutedIndex = 0;
let substitutedMiddleware: Middleware | undefined;

/** Returns a `next` for `deadline` that records the promises of the middleware after it. */
export function recordDownstream(ctx: Context, deadline: Middleware, next: Next): Next {
  const { app } = ctx;
  const { middleware } = app;
  if (ctx[IS_RECORDED] || unsupportedArrays.has(middleware)) return next;
  const index = middleware.indexOf(deadline);
  if (index >= 0) return () => dispatchAt(middleware, index + 1, next);
  if (!appsWithRequestHook.has(app)) hookRequests(app);
  return () => dispatchAtUnknownIndex(app, next);
}

/** Calls `dispatch`, which must begin by reading and calling `array[index]`. */
function dispatchAt(array: Middleware[], index: number, dispatch: Next): Promise<unknown> {
  // Nothing lies beneath the last middleware, so its `next` needs no recording.
  if (index >= array.length - 1 || substitutedArray) return dispatch();
  const original = array[index];
  try {
    array[index] = enterMiddleware;
  } catch {
    // It is frozen. `Reflect.set` would report that too, at several times the cost.
    unsupportedArrays.add(array);
    return dispatch();
  }
  substitutedArray = array;
  substitutedIndex = index;
  substitutedMiddleware = original;
  try {
    return dispatch();
  } finally {
    if (substitutedArray) unsupportedArrays.add(restoreMiddleware());
  }
}

function restoreMiddleware(): Middleware[] {
  const array = substitutedArray as Middleware[];
  array[substitutedIndex] = substitutedMiddleware as Middleware;
  substitutedArray = substitutedMiddleware = undefined;
  return array;
}

function enterMiddleware(ctx: Context, next: Next): unknown {
  return callMiddleware(restoreMiddleware(), substitutedIndex, ctx, next);
}

function callMiddleware(array: Middleware[], index: number, ctx: Context, next: Next): unknown {
  const middleware = array[index] as Middleware;
  let wasCalled = false;
  return middleware(ctx, () => {
    // Koa rejects a second call without reading the array.
    if (wasCalled) return next();
    wasCalled = true;
    return recordPromise(ctx, dispatchAt(array, index + 1, next));
  });
}

/**
 * For a request that began before {@link hookRequests}. Every entry is substituted, and since
 * `dispatch` may run the app's code first, a read of `app.middleware` restores them too.
 */
function dispatchAtUnknownIndex(app: Koa, dispatch: Next): Promise<unknown> {
  const array = app.middleware;
  const property = Object.getOwnPropertyDescriptor(app, 'middleware');
  if (!property?.configurable || array.length === 0 || Object.isFrozen(array)) return dispatch();
  const originals = new Map<Middleware, Middleware>();
  const restore = (): Middleware[] => {
    if (originals.size > 0) Object.defineProperty(app, 'middleware', property);
    array.forEach((entry, index) => (array[index] = originals.get(entry) ?? entry));
    originals.clear();
    return array;
  };
  array.forEach((original, index) => {
    const substitute: Middleware = (ctx, next) => callMiddleware(restore(), index, ctx, next);
    originals.set((array[index] = substitute), original);
  });
  const set = (value: Middleware[]): void => {
    restore();
    app.middleware = value;
  };
  Object.defineProperty(app, 'middleware', { get: restore, set });
  try {
    return dispatch();
  } finally {
    restore();
  }
}

/** A `deadline()` that a tracer or `compose` has wrapped cannot find its index, so begin at 0. */
function hookRequests(app: Koa): void {
  appsWithRequestHook.add(app);
  const { handleRequest } = app as unknown as { handleRequest: HandleRequest };
  const value: HandleRequest = (ctx, dispatch) => {
    if (unsupportedArrays.has(app.middleware)) return handleRequest.call(app, ctx, dispatch);
    ctx[IS_RECORDED] = true;
    return handleRequest.call(app, ctx, () => dispatchAt(app.middleware, 0, () => dispatch(ctx)));
  };
  Reflect.defineProperty(app, 'handleRequest', { value, writable: true, configurable: true });
}
