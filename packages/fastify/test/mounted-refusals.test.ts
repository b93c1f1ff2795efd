// A refusal holds in a Fastify app that is mounted under another adapter, and the presence of a
// Fastify app changes nothing for any other request.

import { once } from 'node:events';
import { finished } from 'node:stream/promises';
import express from 'express';
import Koa from 'koa';
import { markWrite } from '../../core/src';
import { runOut } from '../../core/test/support/frameworks';
import { serve, sleep, until } from '../../core/test/support/servers';
import { visit } from '../../core/test/support/visitors';
import { deadline as koaDeadline } from '../../koa/src';
import { POST } from './support';

const OPTIONS = { limitMs: 60_000 };

/** Loads a copy of the module that has not observed the creation of any earlier Fastify app. */
function importFresh(path: string) {
  let loaded;
  jest.isolateModules(() => (loaded = require(path)));
  return loaded;
}

const HOSTS: Record<string, (routing) => any> = {
  'no timebound': (routing) => express().use((req, res) => routing(req, res)),
  Express: (routing) =>
    express().use(importFresh('../../express/src').deadline(OPTIONS), (req, res) =>
      routing(req, res),
    ),
  Koa: (routing) =>
    new Koa()
      .use(importFresh('../../koa/src').deadline(OPTIONS))
      .use((ctx) => ((ctx.respond = false), routing(ctx.req, ctx.res)))
      .callback(),
  'timebound/http': (routing) => importFresh('../../core/src/http').deadline(OPTIONS, routing),
};

/** Each sends a 401 after `expire()` has settled, and is correct without timebound. */
const HOOKS: Record<string, (reply, expire: () => Promise<unknown>) => Promise<unknown>> = {
  async 'returns the reply'(reply, expire) {
    await expire();
    return reply.code(401).send();
  },
  async 'awaits finished()'(reply, expire) {
    await expire();
    reply.code(401).send();
    await finished(reply.raw).catch(() => {});
  },
  async "awaits once('finish')"(reply, expire) {
    void expire().then(() => void reply.code(401).send());
    await once(reply.raw, 'finish');
  },
  async "listens for 'finish'"(reply, expire) {
    void expire().then(() => void reply.code(401).send());
    await new Promise<void>((resolve) => reply.raw.on('finish', () => resolve()));
  },
};

describe.each(['fastify5.6', 'fastify'])('%s, created before timebound is imported', (module) => {
  describe.each(Object.keys(HOSTS))('under %s', (host) => {
    const isControl = host === 'no timebound';
    const cases = Object.keys(HOOKS).flatMap((hook) => [
      { hook, hasPendingWrite: false },
      { hook, hasPendingWrite: true },
    ]);

    test.each(cases)(
      'never runs the handler after a hook that $hook (pending write: $hasPendingWrite)',
      async ({ hook, hasPendingWrite }) => {
        const handler = jest.fn(async () => 'secret');
        let hookReturned = false;
        const app = require(module)().addHook('onSend', () => sleep(20).then(() => {}));
        async function preHandler({ raw: req }, reply) {
          if (hasPendingWrite) markWrite();
          const expire = () => (isControl ? sleep(5) : runOut({ req, res: reply.raw }));
          await HOOKS[hook](reply, expire);
          hookReturned = true;
        }
        await app.post('/', { preHandler }, handler).ready();

        const { status } = await visit(await serve(HOSTS[host](app.routing)), POST);
        await until(() => hookReturned);
        expect([status, handler.mock.calls.length]).toEqual([isControl ? 401 : 504, 0]);
      },
    );
  });
});

test('a Koa check that reads writableEnded holds in a process that has a Fastify app', async () => {
  await require('fastify')().ready();
  let wasRefused;
  const app = new Koa().use(koaDeadline(OPTIONS)).use(async (ctx) => {
    await runOut(ctx);
    wasRefused = !ctx.res.writableEnded;
  });
  await visit(await serve(app.callback()));
  await until(() => wasRefused !== undefined);
  expect(wasRefused).toBe(true);
});

test('the response counts as ended once finished() has reported that it is', async () => {
  let flags;
  const app = new Koa().use(koaDeadline(OPTIONS)).use(async (ctx) => {
    await runOut(ctx);
    await finished(ctx.res).catch(() => {});
    flags = [ctx.res.headersSent, ctx.res.writableEnded];
  });
  await visit(await serve(app.callback()));
  await until(() => flags);
  expect(flags).toEqual([true, true]);
});
