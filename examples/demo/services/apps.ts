import type { RequestListener } from 'node:http';
import express from 'express';
import Koa from 'koa';
import { CPU_MS } from '../protocol.ts';
import { StandInDatabase } from './database.ts';
import type { Hop } from './hop.ts';
import type { Stack } from './stack.ts';

/** The programs that a service process can run. */
export const APPS = {
  Express(stack: Stack, hop: Hop): RequestListener {
    return expressWith(stack).get('/', async (_req, res) => {
      res.sendStatus(await hop.handle());
    });
  },

  Koa(stack: Stack, hop: Hop): RequestListener {
    const app = new Koa();
    for (const middleware of stack.koa) app.use(middleware);
    app.use(async (ctx) => {
      ctx.status = await hop.handle();
    });
    const listener = app.callback();
    return (req, res) => void listener(req, res);
  },

  busy(stack: Stack): RequestListener {
    // One for each scene, since a backlog outlasts its scene.
    const database = new StandInDatabase();
    const unseen = new StandInDatabase();
    return expressWith(stack)
      .get('/', (_req, res) => void res.sendStatus(200))
      .get('/compute', (_req, res) => {
        // It holds the loop as computing does, but leaves the core to the users.
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, CPU_MS);
        res.sendStatus(200);
      })
      .get('/unseen', async (_req, res) => {
        await unseen.query();
        res.sendStatus(200);
      })
      .get('/query', async (_req, res) => {
        await stack.query(() => database.query());
        res.sendStatus(200);
      });
  },
};

export type AppName = keyof typeof APPS;

function expressWith(stack: Stack): express.Express {
  const app = express();
  for (const middleware of stack.express) app.use(middleware);
  return app;
}
