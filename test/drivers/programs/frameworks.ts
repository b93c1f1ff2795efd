// The same app on each framework: a middleware, then a handler. timebound is loaded only if the app
// is given options for it, and each is served by the plain server that its framework makes.

import { once } from 'node:events';
import http, { type IncomingMessage } from 'node:http';
import { promisify } from 'node:util';

type Part = (req: IncomingMessage) => Promise<void>;

export interface App {
  options: object | undefined;
  middleware: Part;
  handler: Part;
}

export interface Listening {
  server: http.Server;
  close(): Promise<unknown>;
}

async function listen(listener: http.RequestListener): Promise<Listening> {
  const server = http.createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { server, close: promisify(server.close).bind(server) };
}

export const FRAMEWORKS = {
  Express({ options, middleware, handler }) {
    const app = require('express')().set('env', 'test');
    if (options) app.use(require('timebound/express').deadline(options));
    app.use((req: any, _res: any, next: any) => middleware(req).then(() => next()));
    app.use((req: any, res: any) => handler(req).then(() => res.end()));
    return listen(app);
  },

  Koa({ options, middleware, handler }) {
    const app = Object.assign(new (require('koa'))(), { silent: true });
    if (options) app.use(require('timebound/koa').deadline(options));
    app.use((ctx: any, next: any) => middleware(ctx.req).then(next));
    app.use((ctx: any) => handler(ctx.req).then(() => (ctx.body = '')));
    return listen(app.callback());
  },

  async Fastify({ options, middleware, handler }): Promise<Listening> {
    const app = require('fastify')();
    if (options) app.register(require('timebound/fastify').deadline, options);
    app.addHook('preHandler', async ({ raw }: any) => await middleware(raw));
    app.all('*', ({ raw }: any) => handler(raw).then(() => ''));
    await app.listen({ port: 0, host: '127.0.0.1' });
    return { server: app.server, close: () => app.close() };
  },

  'node:http'({ options, middleware, handler }) {
    async function listener(req: IncomingMessage, res: http.ServerResponse) {
      await middleware(req);
      await handler(req);
      res.end();
    }
    return listen(options ? require('timebound/http').deadline(options, listener) : listener);
  },
} satisfies Record<string, (app: App) => Promise<Listening>>;

export type FrameworkName = keyof typeof FRAMEWORKS;
