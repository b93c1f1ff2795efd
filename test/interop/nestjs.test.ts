import 'reflect-metadata';
import { Controller, Get, Module, NotFoundException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { currentDeadline } from 'timebound';
import { deadline } from 'timebound/express';
import { deadline as plugin } from 'timebound/fastify';
import { deadlineFetch } from 'timebound/fetch';
import {
  afterTest,
  failureOf,
  never,
  recordEvents,
  serve,
  sleep,
  until,
} from '../../packages/core/test/support/servers';
import { DeadlineFilter } from './recipes/nestjs';
import { within } from './support/service';

const OPTIONS = { limitMs: 60_000, onTimeout: () => ({ body: 'ours' }) };

const PLATFORMS = {
  Express: async (Root, logger) =>
    (await NestFactory.create(Root, { logger })).use(deadline(OPTIONS)),
  async Fastify(Root, logger) {
    const app: any = await NestFactory.create(Root, new FastifyAdapter(), { logger });
    await app.register(plugin, OPTIONS);
    return app;
  },
};

/** A NestJS service with one route, and the errors that it logs. */
async function serviceOn(
  platform: string,
  handle: () => Promise<unknown>,
  { filtered = true } = {},
) {
  // The decorators are called by hand, as this project does not compile NestJS's kind.
  class Routes {
    index() {
      return handle();
    }
  }
  Get()(Routes.prototype, 'index', Object.getOwnPropertyDescriptor(Routes.prototype, 'index')!);
  Controller()(Routes);
  const Root = function () {};
  Module({ controllers: [Routes] })(Root);

  const logged: unknown[] = [];
  const logger = { log() {}, warn() {}, error: (error: unknown) => logged.push(error) };
  const app = await PLATFORMS[platform](Root, logger);
  if (filtered) app.useGlobalFilters(new DeadlineFilter(app.getHttpAdapter()));
  await app.init();
  await app.getHttpAdapter().getInstance().ready?.();
  afterTest(() => app.close());
  return { origin: await serve(app.getHttpServer()), logged };
}

/** A call to a service that never answers. */
async function hungCall(options = {}) {
  const callee = await serve(never);
  return () => deadlineFetch(options)(callee);
}

describe.each(Object.keys(PLATFORMS))('NestJS on %s', (platform) => {
  const nestService = serviceOn.bind(undefined, platform);

  test.each([
    ['as it is', (error: Error) => error],
    ['wrapped', (cause: Error) => new Error('No stock level', { cause })],
  ])("a call's deadline error, %s, gets our 504 and no log line", async (_how, wrap) => {
    const events = recordEvents();
    const call = await hungCall();
    const { origin, logged } = await nestService(() =>
      call().catch((error) => Promise.reject(wrap(error))),
    );

    const reply = await fetch(origin, within(200));

    expect([reply.status, await reply.text(), logged]).toEqual([504, 'ours', []]);
    expect(events.filter(({ type }) => type === 'request.expired')).toHaveLength(1);
  });

  test('without the filter, NestJS logs it', async () => {
    const { origin, logged } = await nestService(await hungCall(), { filtered: false });

    expect((await fetch(origin, within(500))).status).toBe(504);
    await until(() => logged.length);
  });

  test("a call that reaches its own limit is the service's fault, and is left to NestJS", async () => {
    const { origin, logged } = await nestService(await hungCall({ timeoutMs: 20 }));

    expect(await (await fetch(origin)).json()).toMatchObject({ statusCode: 504 });
    expect(logged).toHaveLength(1);
  });

  test('a hang-up is not logged', async () => {
    const user = new AbortController();
    let thrown = false;
    const { origin, logged } = await nestService(async () => {
      const { signal } = currentDeadline()!;
      user.abort();
      await until(() => signal.aborted);
      thrown = true;
      throw signal.reason;
    });

    await failureOf(fetch(origin, { signal: user.signal }));
    await until(() => thrown);
    await sleep(20);

    expect(logged).toEqual([]);
  });

  test.each([
    ['an HttpException', new NotFoundException(), 404, 0],
    ['a bug', new Error('A bug'), 500, 1],
  ])('%s is left to NestJS', async (_name, error, statusCode, lines) => {
    const { origin, logged } = await nestService(() => Promise.reject(error));

    expect(await (await fetch(origin)).json()).toMatchObject({ statusCode });
    expect(logged).toHaveLength(lines);
  });
});
