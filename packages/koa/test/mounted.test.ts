import express from 'express';
import Koa from 'koa';
import request from 'supertest';
import { isDeadlineExceeded } from '../../core/src';
import { never, until } from '../../core/test/support/servers';
import { deadline as onExpress } from '../../express/src';
import { deadline } from '../src';

test('outer middleware unwinds at the 504 of an Express app that Koa is mounted in', async () => {
  let caught: unknown;
  const koa = new Koa()
    .use((_ctx, next) => next().catch((error) => (caught = error)))
    .use(deadline({ limitMs: 200 }))
    .use(never);
  const app = express().use(onExpress({ limitMs: 10_000 }), koa.callback());

  await request(app).get('/').expect(504);

  await until(() => isDeadlineExceeded(caught));
});
