// A request whose handler does nothing, through Node's HTTP server and each framework.

import type { RequestListener } from 'node:http';
import { currentDeadline, type DeadlineOptions } from 'timebound';
import { MemoryServer } from '../../lib/in-memory';
import { ambient, runWithDeadline } from '../hand-written';
import { type Batch, fail, LIMIT_MS, type Operation } from './operation';

type Work = () => Promise<unknown>;
type Options = Pick<DeadlineOptions, 'limitMs'> & { admission?: boolean };
type App = (peer: string, options: Options, work: Work) => Promise<RequestListener>;

const AT_ONCE = 16;

/** Each loads only its own framework: a set of processes is started many times. */
const APPS: Record<string, App> = {
  async Express(peer, options, work) {
    const { limitMs } = options;
    const app = (await import('express')).default();
    const { deadline } = await import('timebound/express');
    if (peer === 'timebound') app.use(deadline(options));
    if (peer === 'hand-written')
      app.use((req, res, next) => runWithDeadline(req, res, limitMs, next));
    return app.use(async (_req, res) => {
      await work();
      res.end('ok');
    });
  },

  async Koa(peer, options, work) {
    const { limitMs } = options;
    const app = new (await import('koa')).default();
    const { deadline } = await import('timebound/koa');
    if (peer === 'timebound') app.use(deadline(options));
    if (peer === 'hand-written')
      app.use((ctx, next) => runWithDeadline(ctx.req, ctx.res, limitMs, next));
    app.use(async (ctx) => {
      await work();
      ctx.body = 'ok';
    });
    const callback = app.callback();
    return (req, res) => void callback(req, res);
  },

  async Fastify(peer, options, work) {
    const { limitMs } = options;
    const app = (await import('fastify')).default();
    const { deadline } = await import('timebound/fastify');
    if (peer === 'timebound') await app.register(deadline, options);
    if (peer === 'hand-written') {
      app.addHook('onRequest', (request, reply, next) =>
        runWithDeadline(request.raw, reply.raw, limitMs, next),
      );
    }
    app.get('/', async () => {
      await work();
      return 'ok';
    });
    await app.ready();
    return (req, res) => app.routing(req, res);
  },
};

function answered(work: () => unknown): Operation {
  return {
    perTurn: 6 * AT_ONCE,
    async prepare(peer, framework): Promise<Batch> {
      const listener = await (APPS[framework] as App)(peer, { limitMs: LIMIT_MS }, () => {
        if (!server.reading) fail('A request was queued, which is not the healthy path');
        return Promise.resolve(work());
      });
      const server = new MemoryServer(listener);
      let sent = 0;
      return async (count) => {
        // Callers' deadlines differ, and Node keeps a list of timers for each length.
        for (let i = 0; i < count; i += AT_ONCE)
          await server.send(AT_ONCE, LIMIT_MS - ((sent += 37) % 2000));
      };
    },
  };
}

export const healthy = answered(() => {});

export const readingSignal = answered(
  () => (currentDeadline() ?? ambient.getStore())?.signal.aborted,
);

/** The handler never ends, and the door must not keep it from starting. Bare, it is answered at once. */
export const expired: Operation = {
  perTurn: AT_ONCE,
  async prepare(peer, framework): Promise<Batch> {
    const bare = peer === 'bare';
    const work: Work = () => (bare ? Promise.resolve() : new Promise(() => {}));
    const server = new MemoryServer(
      await (APPS[framework] as App)(peer, { limitMs: 2, admission: false }, work),
      bare ? 200 : 504,
    );
    return (count) => server.send(count, LIMIT_MS);
  },
};
