import type { IncomingMessage, RequestListener } from 'node:http';
import { createRequire } from 'node:module';
import { pipeline } from 'node:stream';
import { text } from 'node:stream/consumers';
import type Express from 'express';
import type Koa from 'koa';
import { deadline as expressDeadline } from 'timebound/express';
import { deadline as koaDeadline } from 'timebound/koa';
import type { DeadlineOptions } from 'timebound';
import { LIMIT_MS, LONG_LIMIT_MS, type SERVICES } from '../plan';
import { handle } from './handler';
import { viaPool } from './pool';
import { setup } from './record';
import { visitOf } from './visit';

type App = (...args: Parameters<RequestListener>) => unknown;

/** Each process loads only its own framework. */
const load = createRequire(__filename);

export const APPS: Record<(typeof SERVICES)[number], () => App> = {
  express4: () => expressApp(load('express4') as typeof Express),
  koa: () => koaApp(new (load('koa') as typeof Koa)()),
  express5: () => expressApp(load('express') as typeof Express),
};

/** Makes a middleware for each limit, and returns a function that picks the one for a request. */
function byLimit<Middleware>(
  deadline: (options: DeadlineOptions) => Middleware,
): (req: IncomingMessage) => Middleware {
  const usual = deadline({ ...setup.overrides, limitMs: LIMIT_MS });
  const long = deadline({ ...setup.overrides, limitMs: LONG_LIMIT_MS });
  return (req) => (visitOf(req).limitMs === LIMIT_MS ? usual : long);
}

function expressApp(express: typeof Express): App {
  const deadlineFor = byLimit(expressDeadline);
  return express()
    .set('env', 'test') // Keeps the default error handler quiet.
    .use((req, res, next) => deadlineFor(req)(req, res, next))
    .use(express.text())
    .use((req, _res, next) => viaPool(visitOf(req), next))
    .all('/:id', (req, res) =>
      handle(visitOf(req), req.deadline, (status, body) => {
        res.status(status).cookie('seen', '1');
        if (typeof body === 'string') res.send(body);
        else pipeline(body, res, () => {});
      }),
    );
}

function koaApp(app: Koa): App {
  const deadlineFor = byLimit(koaDeadline);
  app.silent = true;
  return app
    .use((ctx, next): unknown => deadlineFor(ctx.req)(ctx, next))
    .use(async (ctx) => {
      const visit = visitOf(ctx.req);
      if (ctx.method === 'POST') await text(ctx.req);
      await new Promise<void>((resolve) => viaPool(visit, resolve));
      await handle(visit, ctx.deadline, (status, body) => {
        ctx.cookies.set('seen', '1');
        ctx.status = status;
        ctx.body = body;
      });
    })
    .callback();
}
