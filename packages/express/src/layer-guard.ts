// Express offers no hook at the point where it calls a handler, and three things must happen there:
//
// - no handler starts once the request's work is stopped, but the error handlers do;
// - every handler runs in its own request's context, even if `next` was called from the callback of
//   a connection that some other request opened;
// - a deadline error that escapes a handler is seen before any catch-all turns it into a 500.
//
// So the router's layer prototype is wrapped, once. Tracers wrap the same two methods, and each
// wrapper calls the one before it with the same layer and the same `next`.

import { isAmbient, lifecycleOf, runUnder } from '../../core/src/http';
import { HandlerProxy } from './handler-proxy';
import type { Dispatch, DispatchError, Layer } from './internals';
import { isDeadlineMiddleware } from './marker';
import { noteRoute } from './route';

/** On a prototype that is guarded. */
const GUARDED = Symbol.for('timebound.v4.express.guarded');

/** On each layer that has been dispatched. */
const STATE = Symbol('timebound.express.layerState');

interface LayerState {
  /** Whether the handler is a router or an app. */
  readonly holdsLayers: boolean;
  /** Absent if the handler is known to return no promise. */
  readonly proxy: HandlerProxy | undefined;
}

/** Guards the copy of Express that `layers` were made with. */
export function guardLayers(layers: readonly Layer[] | undefined): void {
  const [sample] = Array.isArray(layers) ? (layers as Layer[]) : [];
  if (!sample || GUARDED in Object(sample)) return;
  const layer = Object.getPrototypeOf(sample) as Layer;
  if (layer.handleRequest && layer.handleError) {
    layer.handleRequest = guardRequest(layer.handleRequest);
    layer.handleError = guardError(layer.handleError);
  } else if (layer.handle_request && layer.handle_error) {
    layer.handle_request = guardRequest(layer.handle_request);
    layer.handle_error = guardError(layer.handle_error);
  } else return;
  Object.defineProperty(layer, GUARDED, {});
}

function guardRequest(dispatch: Dispatch): Dispatch {
  return function handleRequest(req, res, next): void {
    const lifecycle = lifecycleOf(req);
    if (!isAmbient(lifecycle)) {
      return runUnder(lifecycle, () => handleRequest.call(this, req, res, next));
    }
    if (lifecycle && !lifecycle.mayContinue()) {
      // As if the handler before had failed, so that transactions and locks are released.
      return (this.handleError ?? this.handle_error)?.call(this, lifecycle.reason, req, res, next);
    }
    const { holdsLayers, proxy } = getState(this);
    noteRoute(this, holdsLayers, req, next);
    proxy?.install(false);
    try {
      return dispatch.call(this, req, res, next);
    } finally {
      proxy?.uninstall();
    }
  };
}

function guardError(dispatch: DispatchError): DispatchError {
  return function handleError(error, req, res, next): void {
    const lifecycle = lifecycleOf(req);
    if (!isAmbient(lifecycle)) {
      return runUnder(lifecycle, () => handleError.call(this, error, req, res, next));
    }
    lifecycle?.onError(error);
    const { proxy } = getState(this);
    proxy?.install(true);
    try {
      return dispatch.call(this, error, req, res, next);
    } finally {
      proxy?.uninstall();
    }
  };
}

function getState(layer: Layer & { [STATE]?: LayerState }): LayerState {
  const known = layer[STATE];
  if (known) return known;
  const { handle, route, name } = layer;
  const isRouter = Array.isArray(handle.stack);
  guardLayers(handle.stack);
  const needsProxy = !isRouter && !route && !isDeadlineMiddleware(handle);
  const state: LayerState = {
    // Express hides a mounted app in a closure. A false match adds only an empty prefix to a route.
    holdsLayers: isRouter || name === 'mounted_app',
    proxy: needsProxy ? new HandlerProxy(layer) : undefined,
  };
  Object.defineProperty(layer, STATE, { value: state });
  return state;
}
