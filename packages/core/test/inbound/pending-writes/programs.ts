// One program on every framework, with and without timebound.

import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import { deadline as expressDeadline } from '../../../../express/src';
import { deadline as fastifyDeadline } from '../../../../fastify/src';
import { deadline as koaDeadline } from '../../../../koa/src';
import { type DeadlineOptions, isDeadlineExceeded } from '../../../src';
import { deadline as httpDeadline } from '../../../src/http';
import { ADAPTERS, LONG_MS } from '../../support/frameworks';
import { afterTest, serve } from '../../support/servers';

/** `ctx` exists on Koa, and `request` and `reply` on Fastify. */
export interface Exchange {
  req: any;
  res: any;
  ctx?: any;
  request?: any;
  reply?: any;
}

export type Family = 'express' | 'koa' | 'fastify' | 'http';

/**
 * A function of the exchange runs ahead of the next middleware on any framework. An object has the
 * framework's own middleware, or on Fastify a function that is given the app.
 */
export type Middleware = ((exchange: Exchange) => unknown) | Partial<Record<Family, any>>;

export interface Program {
  /** Mounted before `deadline()`. */
  outer?: Middleware[];
  inner?: Middleware[];
  /** Its result is the body: a string, a stream, or `undefined` if it ends `res` itself. */
  handler(exchange: Exchange): Promise<any>;
  /** `false` leaves timebound out, for the control. */
  options?: Partial<DeadlineOptions> | false;
  isHttp2?: boolean;
}

type Build = (program: Program, options: DeadlineOptions | undefined, load: () => any) => any;

const sendBody = (res, body) => (body?.pipe ? body.pipe(res) : body !== undefined && res.end(body));

function toConnect(middleware: Middleware, family: Family) {
  if (typeof middleware !== 'function') return middleware[family] ?? ((_req, _res, next) => next());
  return (req, res, next) =>
    void Promise.resolve(middleware({ req, res })).then(() => next(), next);
}

const BUILDERS: Record<Family, Build> = {
  express({ outer = [], inner = [], handler }, options, load) {
    const app = load()().set('env', 'test');
    outer.forEach((middleware) => app.use(toConnect(middleware, 'express')));
    if (options) app.use(expressDeadline(options));
    inner.forEach((middleware) => app.use(toConnect(middleware, 'express')));
    return app.use((req, res, next) =>
      handler({ req, res }).then((body) => sendBody(res, body), next),
    );
  },

  http({ outer = [], inner = [], handler }, options) {
    const chain = (middleware: Middleware[], last) =>
      middleware.reduceRight(
        (next, one) => (req, res) =>
          new Promise((resolve) => toConnect(one, 'http')(req, res, () => resolve(next(req, res)))),
        last,
      );
    const listener = chain(inner, (req, res) =>
      handler({ req, res }).then(
        (body) => sendBody(res, body),
        (error) => {
          if (isDeadlineExceeded(error)) throw error;
          return res.headersSent ? res.destroy() : res.writeHead(500).end();
        },
      ),
    );
    return chain(outer, options ? httpDeadline(options, listener) : listener);
  },

  koa({ outer = [], inner = [], handler }, options, load) {
    const app = Object.assign(new (load())(), { silent: true, keys: ['test'] });
    const toExchange = (ctx) => ({ req: ctx.req, res: ctx.res, ctx });
    const mount = (middleware: Middleware) => {
      if (typeof middleware !== 'function') return middleware.koa && app.use(middleware.koa(app));
      return app.use(async (ctx, next) => (await middleware(toExchange(ctx)), next()));
    };
    outer.forEach(mount);
    if (options) app.use(koaDeadline(options));
    inner.forEach(mount);
    app.use(async (ctx) => {
      ctx.status = 200;
      const body = await handler(toExchange(ctx));
      if (body === undefined) ctx.respond = false;
      else ctx.body = body;
    });
    return app.callback();
  },

  async fastify({ outer = [], inner = [], handler, isHttp2 }, options, load) {
    const app = load()({ http2: isHttp2 });
    const toExchange = (request, reply) => ({ req: request.raw, res: reply.raw, request, reply });
    const mount = (middleware: Middleware) => {
      if (typeof middleware !== 'function') return middleware.fastify?.(app);
      return app.addHook(
        'onRequest',
        async (...args) => void (await middleware(toExchange(...args))),
      );
    };
    app.removeAllContentTypeParsers();
    app.addContentTypeParser('*', (_request, _body, done) => done());
    for (const middleware of outer) await mount(middleware);
    if (options) await app.register(fastifyDeadline, options);
    for (const middleware of inner) await mount(middleware);
    app.all('*', async (request, reply) => {
      const body = await handler(toExchange(request, reply));
      return body ?? void reply.hijack();
    });
    return (await app.ready()).routing;
  },
};

/** Every adapter and `timebound/http`. `start` serves a program, and resolves to its origin. */
export const HOSTS = [...ADAPTERS, { name: 'timebound/http', family: 'http', load() {} }].map(
  ({ name, family, load }) => ({
    name,
    family: family as Family,
    async start(program: Program) {
      const { options = {}, isHttp2 } = program;
      const complete = options ? { limitMs: LONG_MS, ...options } : undefined;
      const listener = await BUILDERS[family](program, complete, load);
      return serve(isHttp2 ? http2.createServer(listener) : http.createServer(listener));
    },
  }),
);

export const HTTP2_HOSTS = HOSTS.filter(({ family }) => family !== 'express');

/** The same program as the control and with timebound, for `describe.each`. */
export const SIDES = [
  { side: 'without timebound', isControl: true, options: false },
  { side: 'with timebound', isControl: false, options: {} },
] as const;

export function setStatus({ ctx, reply, res }: Exchange, status: number) {
  if (ctx) ctx.status = status;
  else if (reply) reply.code(status);
  else res.statusCode = status;
}

/** Sends a POST on a connection of its own, and resolves to the status once the response has ended. */
export async function sendPost(
  origin: string,
  { isHttp2 = false, body = '' as string | Buffer, headers = {} } = {},
) {
  if (isHttp2) {
    const session = http2.connect(origin).on('error', () => {});
    afterTest(() => session.destroy());
    const stream = session.request({ ':method': 'POST', ...headers }).end(body);
    const [head] = await once(stream, 'response');
    await stream.toArray().catch(() => {});
    return head[':status'] as number;
  }
  const agent = new http.Agent({ keepAlive: true });
  afterTest(() => agent.destroy());
  const request = http.request(origin, { method: 'POST', agent, headers }).end(body);
  const [response] = await once(request, 'response');
  await response.toArray().catch(() => {});
  return response.statusCode as number;
}
