import type { Middleware } from 'koa';
import {
  createEntry,
  type Deadline,
  type DeadlineOptions,
  isAmbient,
  lifecycleOf,
  type TimeoutReply,
} from '../../core/src/http';
import { recordDownstream } from './app-recording';
import { Chain } from './chain';
import { recordRouters } from './router-recording';

export type { DeadlineOptions, TimeoutReply };

declare module 'koa' {
  interface ExtendableContext {
    /** The request's deadline, once `deadline()` has run. */
    deadline: Deadline;
  }
}

/**
 * Koa middleware that gives each request a deadline: the smaller of `limitMs` and what its caller
 * has left. At expiry the request is answered 504, its work is cancelled, and outer middleware sees
 * `next()` reject. Mount it first, and again on a route that needs another limit.
 *
 * Callbacks among the options are given Node's request, `ctx.req`.
 *
 * @example
 * app.use(deadline({ limitMs: 2000 }));
 * router.post('/reports', deadline({ limitMs: 30_000 }), bodyParser(), buildReport);
 */
export function deadline(options: DeadlineOptions): Middleware {
  const enter = createEntry(options);
  return function deadline(ctx, next) {
    return new Promise((resolve, reject) => {
      if (ctx.deadline && ctx.deadline === lifecycleOf(ctx.req)?.deadline) {
        // The first `deadline()` on this context looks after the chain.
        return enter(ctx.req, ctx.res).start(() => resolve(next()), reject);
      }
      recordRouters(ctx.app);
      const downstream = recordDownstream(ctx, deadline, next);
      const chain = new Chain(ctx, resolve, reject);
      const lifecycle = (chain.lifecycle = enter(ctx.req, ctx.res, chain));
      ctx.deadline = lifecycle.deadline;
      // With nothing before it, a refusal needs no care for what outer middleware may do.
      const first =
        ctx.app.middleware[0] === deadline && isAmbient(undefined) && !lifecycle.answered;
      lifecycle.start(
        () => chain.follow(downstream()),
        first ? undefined : (): void => chain.onStop(),
      );
    });
  };
}
