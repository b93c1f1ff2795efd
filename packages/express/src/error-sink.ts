// Express's final handler logs every error that reaches it, and any caller can cause ours, with a
// short header or a closed tab. So they are dropped by one last error handler, after the app's own.
// It also makes sure that the layer guard sees every error, though the app may have no handler.

import type { ServerResponse } from 'node:http';
import { lifecycleOf } from '../../core/src/http';
import type { Layer, Req, Router } from './internals';

/** On the layer of a sink, and not on its handler, which a tracer may replace. */
const SINK = Symbol.for('timebound.v4.express.sink');

export function endWithSink(router: Router): void {
  if (SINK in Object(router.stack.at(-1))) return;
  let replaced = false;
  router.use(timeboundErrorSink);
  const layer = Object.defineProperty(router.stack.at(-1) as Layer, SINK, {});

  function timeboundErrorSink(
    error: unknown,
    req: Req,
    _res: ServerResponse,
    next: (error: unknown) => void,
  ): void {
    // Under a base URL, this app is part of another, whose error handlers are still to come.
    if (req.baseUrl || !lifecycleOf(req)?.explains(error)) return next(error);
    if (router.stack.at(-1) === layer) return void lifecycleOf(req)?.absorb(error);
    // The app has mounted more since.
    if (!replaced) endWithSink(router);
    replaced = true;
    next(error);
  }
}
