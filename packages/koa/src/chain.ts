import type { ParameterizedContext } from 'koa';
import type { Adapter, Lifecycle } from '../../core/src/http';
import { getEscapedErrors } from './catch-alls';
import { watchLateBodies } from './late-bodies';

/** The middleware downstream of `deadline()`, whose promise we settle in its place. */
export class Chain implements Adapter {
  readonly hidesReply = true;
  /** Set as soon as the request has entered. */
  lifecycle!: Lifecycle;

  constructor(
    private readonly ctx: ParameterizedContext,
    private readonly resolve: (value: unknown) => void,
    private readonly reject: (error: unknown) => void,
  ) {}

  route(): unknown {
    // Set by @koa/router.
    return (this.ctx as { _matchedRoute?: unknown })._matchedRoute;
  }

  follow(downstream: Promise<unknown>): void {
    downstream.then(this.onResolved.bind(this), this.onRejected.bind(this));
    this.lifecycle.follow(downstream);
  }

  beforeReply(_req: unknown, hasHandler: boolean): void {
    if (hasHandler) watchLateBodies(this.ctx);
  }

  /** Outer middleware unwinds now. Downstream cannot be stopped, but its calls are refused. */
  onStop(): void {
    // A request may be dropped as it enters, and `start` then says so again.
    if (!this.lifecycle) return;
    this.silence();
    this.reject(this.lifecycle.reason);
  }

  private onResolved(value: unknown): void {
    const { ctx, lifecycle } = this;
    if (ctx.status < 500 || lifecycle.answered) return this.finish(value);
    void getEscapedErrors(ctx).then((errors) => {
      for (const error of errors) lifecycle.onCaughtError(error);
      this.finish(value);
    });
  }

  private finish(value: unknown): void {
    const { ctx, lifecycle } = this;
    this.resolve(value);
    if (lifecycle.answered) {
      // What Koa would have done with the body. The response is sealed, and only takes note.
      if (ctx.body !== undefined) ctx.res.end();
    } else lifecycle.onBody(ctx.body);
    // With `respond` off, the handler ends the response itself, perhaps much later.
    if (ctx.respond !== false) lifecycle.onHandlersEnded();
  }

  private onRejected(error: unknown): void {
    const { ctx, lifecycle } = this;
    // Outer middleware has unwound, so nobody else will report it.
    if (lifecycle.answered && ctx.respond === false) ctx.onerror(error as Error);
    this.reject(error);
    lifecycle.onError(error);
    lifecycle.onHandlersEnded();
    if (lifecycle.explains(error)) this.silence();
  }

  /** An answered request needs no reply from Koa, and our own errors are no faults for `app` to log. */
  private silence(): void {
    const { ctx, lifecycle } = this;
    const { onerror } = ctx;
    if (lifecycle.answered) ctx.respond = false;
    ctx.onerror = (reported): void => {
      if (!lifecycle.absorb(reported)) onerror.call(ctx, reported);
    };
  }
}
