// One service, on either framework, behind each way of limiting a request.

import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import { timeout, TimeoutStrategy } from 'cockatiel';
import connectTimeout from 'connect-timeout';
import express, {
  type NextFunction,
  type Request,
  type RequestHandler,
  type Response,
} from 'express';
import Koa, { type Middleware } from 'koa';
import protect from 'overload-protection';
import { deadline as expressDeadline } from 'timebound/express';
import { deadline as koaDeadline } from 'timebound/koa';
import { runWithDeadline } from './hand-written';

export const FRAMEWORKS = ['Express', 'Koa'] as const;
export type Framework = (typeof FRAMEWORKS)[number];
export type InboundPeer =
  'bare' | 'connect-timeout' | 'cockatiel' | 'hand-written' | 'overload-protection' | 'timebound';

/** Does a request's work and gives the status to answer with. */
export type Handler = (req: IncomingMessage) => Promise<number>;

export interface Service {
  readonly framework: Framework;
  readonly peer: InboundPeer;
  readonly limitMs: number;
  /** The longer limit of the paths under `/jobs`, which timebound gives by a second `deadline()`. */
  readonly jobLimitMs?: number;
}

/** The peers that put a time limit on a request. */
export function peersOn(framework: Framework): InboundPeer[] {
  const expressOnly = framework === 'Express' ? (['connect-timeout'] as const) : [];
  return ['bare', ...expressOnly, 'cockatiel', 'hand-written', 'timebound'];
}

export function listenerFor(service: Service, handler: Handler): RequestListener {
  return service.framework === 'Express' ? onExpress(service, handler) : onKoa(service, handler);
}

/** Runs a request under cockatiel's timeout. */
function cockatielOf({ limitMs }: Service): (run: () => Promise<unknown>) => Promise<unknown> {
  const policy = timeout(limitMs, TimeoutStrategy.Aggressive);
  return (run) => policy.execute(run);
}

function onExpress(service: Service, handler: Handler): RequestListener {
  const { peer, limitMs, jobLimitMs } = service;
  const execute = cockatielOf(service);
  const underPolicy: RequestHandler = (_req, res, next) => {
    const answered = (): Promise<unknown> => new Promise((end) => (res.on('close', end), next()));
    execute(() => (res.closed ? Promise.resolve() : answered())).catch(() => reply(res, 503));
  };
  const limiters: Partial<Record<InboundPeer, () => RequestHandler>> = {
    'connect-timeout': () => connectTimeout(`${limitMs}ms`),
    cockatiel: () => underPolicy,
    'overload-protection': () => protect('express'),
    'hand-written': () => (req, res, next) => runWithDeadline(req, res, limitMs, next),
    timebound: () => expressDeadline({ limitMs }),
  };
  const app = express();
  if (limiters[peer]) app.use(limiters[peer]());
  if (peer === 'timebound' && jobLimitMs)
    app.use('/jobs', expressDeadline({ limitMs: jobLimitMs }));
  app.use(async (req, res) => reply(res, await handler(req)));
  app.use((_error: unknown, _req: Request, res: Response, _next: NextFunction) => reply(res, 503));
  return app;
}

function reply(res: ServerResponse, status: number): void {
  if (!res.headersSent) (res as Response).status(status).json({ ok: status === 200 });
}

function onKoa(service: Service, handler: Handler): RequestListener {
  const { peer, limitMs, jobLimitMs } = service;
  const execute = cockatielOf(service);
  const underPolicy: Middleware = (ctx, next) => execute(next).catch(() => (ctx.status = 503));
  const limiters: Partial<Record<InboundPeer, () => Middleware>> = {
    cockatiel: () => underPolicy,
    'overload-protection': () => protect('koa'),
    'hand-written': () => (ctx, next) => runWithDeadline(ctx.req, ctx.res, limitMs, next),
    timebound: () => koaDeadline({ limitMs }),
  };
  const app = new Koa();
  app.silent = true;
  if (limiters[peer]) app.use(limiters[peer]());
  if (peer === 'timebound' && jobLimitMs) {
    const forJobs = koaDeadline({ limitMs: jobLimitMs });
    app.use((ctx, next): unknown => (ctx.path.startsWith('/jobs') ? forJobs(ctx, next) : next()));
  }
  app.use(async (ctx) => {
    ctx.status = await handler(ctx.req);
    ctx.body = { ok: ctx.status === 200 };
  });
  const callback = app.callback();
  return (req, res) => void callback(req, res);
}
