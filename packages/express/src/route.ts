// A route's own pattern leaves out where its router is mounted, so `/users/:id` and `/orders/:id`
// would both be `/:id`. `req.baseUrl` holds the caller's text, which must never become a label. So
// each request keeps the mounts that it has come through.

import type { Layer, Next, Req } from './internals';
import { patternOf } from './mount-pattern';

interface Mount {
  readonly layer: Layer;
  /** Stands for the router that the layer is in. */
  readonly next: Next;
  readonly baseUrl: string;
  readonly parent: Mount | undefined;
}

/** The mount that a request has entered last, and the one that holds its route. */
const ENTERED = Symbol.for('timebound.v4.express.entered');
const ROUTED = Symbol.for('timebound.v4.express.routed');

type Traveller = Req & { [ENTERED]?: Mount; [ROUTED]?: Mount | undefined };

/** Call as `layer` is entered. */
export function noteRoute(layer: Layer, holdsLayers: boolean, req: Traveller, next: Next): void {
  const { route, path, rawPath = path } = layer;
  if (!route && (!rawPath || rawPath === '/') && !holdsLayers) return;
  const { baseUrl = '' } = req;
  let parent = req[ENTERED];
  // Express does not say when a request leaves a mount, but its router then goes on to another layer.
  for (let mount = parent; mount; mount = mount.parent) {
    if (mount.next === next || !baseUrl.startsWith(mount.baseUrl)) parent = mount.parent;
  }
  if (!route) req[ENTERED] = { layer, next, baseUrl, parent };
  else if (parent !== req[ROUTED]) req[ROUTED] = parent;
}

export function routePatternOf(req: Traveller): unknown {
  const { route } = req;
  let prefix = '';
  for (let mount = req[ROUTED]; mount; mount = mount.parent) {
    const text = mount.baseUrl.slice(mount.parent?.baseUrl.length);
    if (text) prefix = patternOf(mount.layer, text) + prefix;
  }
  if (!route || !prefix) return route?.path;
  return route.path === '/' ? prefix : prefix + String(route.path);
}
