import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Request } from 'express';
import {
  type Adapter,
  createEntry,
  type Deadline,
  type DeadlineOptions as Options,
  isAmbient,
  type TimeoutReply,
} from '../../core/src/http';
import { guardRoutersOf, prepareApp } from './app';
import { endOnLateFile } from './late-files';
import { markMiddleware } from './marker';
import { routePatternOf } from './route';

/** Options of {@link deadline}. Callbacks are given Express's request. */
export type DeadlineOptions = Options<Request>;
export type { TimeoutReply };

declare global {
  // eslint-disable-next-line @typescript-eslint/no-namespace -- Express's own extension point
  namespace Express {
    interface Request {
      /** The request's deadline, once `deadline()` has run. */
      deadline: Deadline;
    }
  }
}

const EXPRESS: Adapter = {
  route: routePatternOf,
  hidesReply: true,
  beforeReply(req, hasHandler) {
    if (!hasHandler) return;
    guardRoutersOf(req);
    endOnLateFile((req as Request).res);
  },
};

/**
 * Express middleware that gives each request a deadline: the smaller of `limitMs` and what its
 * caller has left. At expiry the request is answered 504 and its work is cancelled. Mount it first,
 * and again on a route that needs another limit.
 *
 * @example
 * app.use(deadline({ limitMs: 2000 }));
 * app.post('/reports', deadline({ limitMs: 30_000 }), express.json(), buildReport);
 */
export function deadline(
  options: DeadlineOptions,
): (req: IncomingMessage, res: ServerResponse, next: (error?: unknown) => void) => void {
  const enter = createEntry(options);
  return markMiddleware(function deadline(req, res, next) {
    // Only under an earlier `deadline()` is there a request's deadline already.
    const first = prepareApp(req) && isAmbient(undefined);
    const lifecycle = enter(req, res, EXPRESS);
    (req as Request).deadline = lifecycle.deadline;
    // With nothing before it to release, a refusal is spared the cost of the error handlers.
    lifecycle.start(next, first ? undefined : next);
  });
}
