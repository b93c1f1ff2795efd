import http from 'node:http';
import axios from 'axios';
import express from 'express';
import Koa from 'koa';
import { deadlineInterceptor } from '../../axios/src';
import { isCallerGone, isDeadlineExceeded } from '../../core/src';
import { serve, until } from '../../core/test/support/servers';
import { deadline as expressDeadline } from '../../express/src';
import { deadline as koaDeadline } from '../../koa/src';
import { usePostgres } from './support/postgres';

const database = usePostgres();

const OPTIONS = { limitMs: 10_000, cancelOnDisconnect: true };

/** Express calls Koa, which calls Express, which is inside `pg_sleep(30)`. */
async function startChain() {
  const pool = database.pool();
  const client = axios.create({ proxy: false });
  client.interceptors.request.use(deadlineInterceptor());
  const last = { expiresAt: NaN, error: undefined as unknown };

  const store = await serve(
    express()
      .use(expressDeadline(OPTIONS))
      .get('/', async (req: any) => {
        last.expiresAt = performance.now() + req.deadline.remainingMs();
        await pool.query('SELECT pg_sleep(30)').catch((error) => (last.error = error));
        throw last.error;
      }),
  );
  const koa = new Koa()
    .use(koaDeadline(OPTIONS))
    .use(async (ctx) => void (ctx.body = (await client.get(store)).data));
  koa.silent = true;
  const middle = await serve(koa.callback());
  const edge = await serve(
    express()
      .use(expressDeadline(OPTIONS))
      .get('/', async (_req, res) => void res.send((await client.get(middle)).data)),
  );
  return { edge, last };
}

/** The best of five, so that the stalls of a busy machine do not decide the test. */
async function bestOf(measure: () => Promise<number>) {
  const samples: number[] = [];
  while (samples.length < 5) samples.push(await measure());
  return Math.min(...samples);
}

test('a hang-up three services away ends the query promptly', async () => {
  const delayMs = await bestOf(async () => {
    const { edge, last } = await startChain();
    const user = http.get(edge).on('error', () => {});
    await until(database.sleepers);

    const hungUpAt = performance.now();
    user.destroy();
    const goneAt = await database.sleepGoneAt();
    await until(() => last.error);
    expect(isCallerGone(last.error)).toBe(true);
    return goneAt - hungUpAt;
  });
  expect(delayMs).toBeLessThan(250);
});

test("expiry of the user's deadline ends the query promptly", async () => {
  const delayMs = await bestOf(async () => {
    const { edge, last } = await startChain();
    const response = fetch(edge, { headers: { 'X-Timeout-Ms': '600' } });
    await until(database.sleepers);

    const goneAt = await database.sleepGoneAt();
    expect((await response).status).toBe(504);
    await until(() => last.error);
    expect(isDeadlineExceeded(last.error)).toBe(true);
    return goneAt - last.expiresAt;
  });
  expect(delayMs).toBeLessThan(250);
});
