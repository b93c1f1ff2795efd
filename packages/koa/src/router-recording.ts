// Records the promises of a router's middleware, for catch-alls.ts. A router copies the `stack` of each
// matched layer for each request. So a stack is substituted only while the router copies it, and is
// restored before any of the app's functions runs.

import type Koa from 'koa';
import type { Middleware, ParameterizedContext } from 'koa';
import { recordPromise } from './catch-alls';

const ROUTER = Symbol('timebound.router');
const MATCHED_COUNT = Symbol('timebound.matchedCount');

/** A route or a `router.use()` of @koa/router or koa-router. */
interface RouterLayer {
  stack: Middleware[];
  readonly methods: string[];
}

type Context = ParameterizedContext & {
  [ROUTER]?: unknown;
  /** The length of `matched` when a router last assigned `router`. */
  [MATCHED_COUNT]?: number;
  matched?: unknown;
};

/** The layers that have a substitute `stack`, each with its own. */
const substitutedLayers: { readonly layer: RouterLayer; readonly stack: Middleware[] }[] = [];

/** A router may be composed or mounted out of sight, but assigns `ctx.router` before it dispatches. */
export function recordRouters({ context }: Koa): void {
  if ('router' in context) return;
  Object.defineProperty(context, 'router', {
    configurable: true,
    get(this: Context): unknown {
      return this[ROUTER];
    },
    set(this: Context, router: unknown): void {
      this[ROUTER] = router;
      substituteStacks(this);
    },
  });
}

/** The router has just added its layers to `ctx.matched`, and is about to copy their stacks. */
function substituteStacks(ctx: Context): void {
  restoreStacks();
  const { matched, method } = ctx;
  if (!Array.isArray(matched)) return;
  const layers = matched.slice(ctx[MATCHED_COUNT]) as unknown[];
  ctx[MATCHED_COUNT] = matched.length;
  // The first substitute to run restores them all, so one must run before the router calls `next`.
  if (!layers.every(hasMiddleware) || !layers.some(({ methods }) => methods.includes(method))) {
    return;
  }
  for (const layer of layers) {
    const { stack } = layer;
    try {
      layer.stack = stack.map(wrapRouteMiddleware);
    } catch {
      // The layer is frozen.
      return restoreStacks();
    }
    substitutedLayers.push({ layer, stack });
  }
}

function restoreStacks(): void {
  for (let entry; (entry = substitutedLayers.pop());) entry.layer.stack = entry.stack;
}

function hasMiddleware(layer: unknown): layer is RouterLayer {
  const { stack, methods } = Object(layer) as Partial<RouterLayer>;
  return Array.isArray(stack) && stack.length > 0 && Array.isArray(methods);
}

function wrapRouteMiddleware(middleware: Middleware): Middleware {
  return (ctx: Context, next) => {
    restoreStacks();
    try {
      return recordPromise(ctx, Promise.resolve(middleware(ctx, next)));
    } catch (error) {
      return recordPromise(ctx, Promise.reject(error));
    }
  };
}
