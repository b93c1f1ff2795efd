import type { EventEmitter } from 'node:events';
import { lifecycleOf } from '../../core/src/http';
import { endWithSink } from './error-sink';
import type { App, Layer, Req, Router } from './internals';
import { guardLayers } from './layer-guard';
import { isDeadlineMiddleware } from './marker';

/** By the prototype that each app gives its requests, which is quicker to read than `req.app`. */
const prepared = new WeakMap<object, boolean>();

/**
 * Installs the workarounds on the app that serves `req`, the first time that it is seen.
 *
 * @returns Whether `deadline()` is the first handler of all its requests.
 */
export function prepareApp(req: Req): boolean {
  const prototype = Object.getPrototypeOf(req) as Req;
  const known = prepared.get(prototype);
  if (known !== undefined || !prototype.app) return known ?? false;
  guardRoutersOf(req);

  // An app that is mounted on a router does not know its parent.
  const served = servedApp(req);
  const router = routerOf(served ?? rootOf(prototype.app));
  guardLayers(router?.stack);
  // A request that has a deadline already got it further out, where the sink belongs.
  if (router && !lifecycleOf(req)) endWithSink(router);
  const first = served !== undefined && beginsWithDeadline(router);
  prepared.set(prototype, first);
  return first;
}

/** The app to which the server hands its requests, if it does so directly. */
function servedApp(req: Req): App | undefined {
  const socket = req.socket as { server?: EventEmitter } | undefined;
  return socket?.server?.listeners('request').find((one) => 'response' in one) as App | undefined;
}

function beginsWithDeadline(router: Router | undefined): boolean {
  const stack = router?.stack ?? [];
  const layer = stack[beginsWithExpress4Layers(stack) ? 2 : 0];
  if (!layer || !isDeadlineMiddleware(layer.handle)) return false;
  return (layer.slash ?? layer.regexp?.fast_slash) === true;
}

/** Express 4 puts two layers of its own ahead of the app's, whose names may be the same. */
function beginsWithExpress4Layers([first, second]: Layer[]): boolean {
  return !!first?.handle_request && first.name === 'query' && second?.name === 'expressInit';
}

/** The app that `req` has reached may come from another installed copy of Express. */
export function guardRoutersOf({ app }: Req): void {
  guardLayers(app && routerOf(app)?.stack);
}

function rootOf(app: App): App {
  return app.parent ? rootOf(app.parent) : app;
}

function routerOf(app: App): Router | undefined {
  // On Express 4, reading `router` throws.
  return app._router ?? app.router;
}
