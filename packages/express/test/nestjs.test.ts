import 'reflect-metadata';
import { HttpModule, HttpService } from '@nestjs/axios';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { firstValueFrom } from 'rxjs';
import { deadlineInterceptor } from '../../axios/src';
import { runOut } from '../../core/test/support/frameworks';
import { afterTest, serve, until } from '../../core/test/support/servers';
import { begin, visit } from '../../core/test/support/visitors';
import { deadline } from '../src';

let latest;

/** A NestJS service whose one route answers with `handle(http)`. */
async function nestService(limitMs: number, handle: (http: HttpService) => Promise<unknown>) {
  // The decorators are called by hand, as this project does not compile NestJS's kind.
  class Routes {
    index() {
      return handle(app.get(HttpService));
    }
  }
  Get()(Routes.prototype, 'index', Object.getOwnPropertyDescriptor(Routes.prototype, 'index')!);
  Controller()(Routes);
  const Root = function () {};
  Module({ imports: [HttpModule.register({ proxy: false })], controllers: [Routes] })(Root);

  const app = await NestFactory.create(Root as any, { logger: false });
  app.use(deadline({ limitMs }), (req, res, next) => ((latest = { req, res }), next()));
  app.get(HttpService).axiosRef.interceptors.request.use(deadlineInterceptor());
  await app.init();
  afterTest(() => app.close());
  return serve(app.getHttpServer());
}

const get = (url: string) => async (http: HttpService) =>
  (await firstValueFrom(http.get(url))).data;

test('NestJS passes the deadline on through @nestjs/axios', async () => {
  const echo = await serve((req, res) => res.end(req.headers['x-timeout-ms']));
  const origin = await nestService(60_000, get(echo));
  const told = Number((await visit(origin, { headers: { 'X-Timeout-Ms': '9000' } })).text);
  expect(told).toBeGreaterThan(5000);
  expect(told).toBeLessThanOrEqual(8950);
});

test('a call that runs out of time gets a 504', async () => {
  const reply = await visit(await nestService(60_000, get(await serve(() => runOut(latest)))));
  expect(reply.status).toBe(504);
});

test("a controller's late result is dropped", async () => {
  let returned = 0;
  const origin = await nestService(60_000, () => runOut(latest).then(() => ({ late: ++returned })));
  expect((await visit(origin)).status).toBe(504);
  await until(() => returned);
  expect((await visit(origin)).status).toBe(504);
});

test("a hang-up cancels the controller's call", async () => {
  let call;
  const origin = await nestService(60_000, get(await serve((_req, res) => (call = res))));
  const { req } = begin(origin);
  await until(() => call);
  req.destroy();
  await until(() => call.closed);
  expect(call.writableEnded).toBe(false);
});
