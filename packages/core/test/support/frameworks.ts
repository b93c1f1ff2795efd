import { once } from 'node:events';
import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import { deadline as expressDeadline } from '../../../express/src';
import { deadline as fastifyDeadline } from '../../../fastify/src';
import { deadline as koaDeadline } from '../../../koa/src';
import { currentDeadline, type Deadline, type DeadlineOptions } from '../../src';
import { createEntry, deadline as httpDeadline, lifecycleOf } from '../../src/http';
import { clearInterval, setInterval } from '../../src/support/real-timers';

/** What a handler is given, alike on every framework. */
export interface Visit {
  req: IncomingMessage;
  /** Express's response, or Koa's `ctx.res`. */
  res: ServerResponse & Record<string, any>;
  /** `req.deadline` or `ctx.deadline`. */
  deadline: Deadline;
  /** Koa only. */
  ctx?: any;
}

/** An app under construction. Its methods mount in the order in which they are called. */
export interface App {
  /** The Express or Koa application. */
  native: any;
  /** The errors that reached an Express error handler, or Koa's 'error' event. */
  errors: any[];
  deadline(options: DeadlineOptions): App;
  /** Middleware that awaits `step` and then carries on. */
  use(step: (visit: Visit) => unknown): App;
  /** Middleware that answers 500 to any error of those mounted after it. */
  catchAll(): App;
  /**
   * Mounts the last handler and returns the request listener. The handler's result is the body: a
   * string, an object or a stream. With `undefined`, the handler itself writes to `res`.
   */
  handle(handler: (visit: Visit) => unknown): RequestListener;
}

export interface Framework {
  name: string;
  family: 'express' | 'koa' | 'fastify';
  /** The framework's own export. */
  load(): any;
  app(): App;
}

function expressApp(express: any): App {
  const native = express().set('env', 'test');
  const visit = (req: any, res: any) => ({ req, res, deadline: req.deadline });
  let catchesAll = false;
  const app: App = {
    native,
    errors: [],
    deadline: (options) => (native.use(expressDeadline(options)), app),
    use(step) {
      native.use(async (req: any, res: any, next: any) => {
        await step(visit(req, res));
        next();
      });
      return app;
    },
    catchAll: () => ((catchesAll = true), app),
    handle(handler) {
      native.use(async (req: any, res: any) => {
        const body: any = await handler(visit(req, res));
        if (body?.pipe) body.pipe(res);
        else if (body !== undefined) res.send(body);
      });
      return native.use((error: unknown, _req: any, res: any, next: any) => {
        app.errors.push(error);
        if (catchesAll) res.status(500).send('caught');
        else next(error);
      });
    },
  };
  return app;
}

function koaApp(Koa: any): App {
  const native = new Koa().on('error', (error: unknown) => app.errors.push(error));
  const visit = (ctx: any) => ({ req: ctx.req, res: ctx.res, deadline: ctx.deadline, ctx });
  const app: App = {
    native,
    errors: [],
    deadline: (options) => (native.use(koaDeadline(options)), app),
    use(step) {
      native.use(async (ctx: any, next: any) => {
        await step(visit(ctx));
        await next();
      });
      return app;
    },
    catchAll() {
      native.use((ctx: any, next: any) =>
        next().catch((error: unknown) => {
          app.errors.push(error);
          Object.assign(ctx, { status: 500, body: 'caught' });
        }),
      );
      return app;
    },
    handle(handler) {
      native.use(async (ctx: any) => {
        ctx.status = 200;
        const body = await handler(visit(ctx));
        if (body === undefined) ctx.respond = false;
        else ctx.body = body;
      });
      return native.callback();
    },
  };
  return app;
}

function fastifyApp(fastify: any): App {
  const native = fastify();
  const visit = ({ raw, deadline }: any, reply: any) => ({ req: raw, res: reply.raw, deadline });
  let catchesAll = false;
  native.removeAllContentTypeParsers();
  native.addContentTypeParser('*', (_request: any, _body: any, done: any) => done());
  const app: App = {
    native,
    errors: [],
    deadline: (options) => (native.register(fastifyDeadline, options), app),
    use(step) {
      native.addHook('onRequest', async (request: any, reply: any) => {
        await step(visit(request, reply));
      });
      return app;
    },
    catchAll: () => ((catchesAll = true), app),
    handle(handler) {
      native.setErrorHandler((error: unknown, _request: any, reply: any) => {
        app.errors.push(error);
        if (catchesAll) reply.code(500).send('caught');
        else reply.send(error);
      });
      native.all('*', (request: any, reply: any) => {
        const result = handler(visit(request, reply));
        if (result === undefined) return;
        return Promise.resolve(result).then((body) => body ?? void reply.hijack());
      });
      let routing: RequestListener | undefined;
      const ready = native.ready().then(() => (routing = native.routing));
      return (req, res) => (routing ? routing(req, res) : ready.then(() => routing!(req, res)));
    },
  };
  return app;
}

const BUILDERS = { express: expressApp, koa: koaApp, fastify: fastifyApp };

function framework(name: string, family: Framework['family'], module: string): Framework {
  const load = () => require(module);
  return { name, family, load, app: () => BUILDERS[family](load()) };
}

export const EXPRESSES = [
  framework('Express 4', 'express', 'express4'),
  framework('Express 5', 'express', 'express'),
];
export const KOAS = [framework('Koa 2', 'koa', 'koa2'), framework('Koa 3', 'koa', 'koa')];

/** For `describe.each(FRAMEWORKS)('on $name', ({ app }) => ...)`. It needs no Jest globals. */
export const FRAMEWORKS = [...EXPRESSES, ...KOAS];

/** For the inbound contract, which every adapter must meet. */
export const ADAPTERS = [...FRAMEWORKS, framework('Fastify 5', 'fastify', 'fastify')];

/** A limit that no test reaches. */
export const LONG_MS = 60_000;

/**
 * Puts a request under a later `deadline()`, as a route's own would. A short limit from the start
 * could run out on a busy machine before the handler has got to what a test is about.
 */
export function setLimit({ req, res }: Pick<Visit, 'req' | 'res'>, limitMs: number) {
  createEntry({ limitMs })(req, res);
}

/** Uses up the request's time, and resolves once the 504 has been sent. */
export function runOut(visit: Pick<Visit, 'req' | 'res'>) {
  setLimit(visit, 1);
  return waitForTimeoutResponse(visit);
}

/** Resolves once the 504 has been sent. During a pending write, `res` emits no event for that. */
export function waitForTimeoutResponse({ req, res }: Pick<Visit, 'req' | 'res'>) {
  const request: any = lifecycleOf(req);
  return new Promise<void>((resolve) => {
    const onSent = () => (clearInterval(timer), res.off('close', onSent), resolve());
    const timer = setInterval(() => request.isDetached && onSent(), 1).unref();
    res.on('close', onSent);
  });
}

/** `handler`, under a limit that is set as it starts. */
export function limited(limitMs: number, handler: (visit: Visit) => unknown) {
  return (visit: Visit) => (setLimit(visit, limitMs), handler(visit));
}

/** Serves `handler`, as `App.handle` does. It always starts, and `limitMs` applies from then on. */
export type Listen = (
  options: DeadlineOptions,
  handler: (visit: Visit) => unknown,
) => RequestListener;

const plainListener: Listen = (options, handler) =>
  httpDeadline(options, async (req, res) => {
    const body: any = await handler({ req, res, deadline: currentDeadline()! });
    if (body?.pipe) body.pipe(res);
    else if (body !== undefined) res.end(body);
  });

function server(name: string, family: string, listen: Listen) {
  const listener: Listen = (options, handler) =>
    listen({ ...options, limitMs: LONG_MS }, limited(options.limitMs, handler));
  return { name, family, listener };
}

/** Every adapter and `timebound/http`, for tests that need only one handler. */
export const SERVERS = [
  ...ADAPTERS.map(({ name, family, app }) =>
    server(name, family, (options, handler) => app().deadline(options).handle(handler)),
  ),
  server('timebound/http', 'http', plainListener),
];

/** Resolves once `signal` has aborted, which on a busy machine may be before anyone listens. */
export async function aborted(signal: AbortSignal) {
  // A signal that is first read past the deadline aborts ahead of the timer that sends the 504.
  await (signal.aborted ? new Promise((due) => setTimeout(due, 5)) : once(signal, 'abort'));
}
