import { ok, strictEqual, throws } from 'node:assert';
import Koa from 'koa';
import { currentDeadline } from 'timebound';
import { deadline } from 'timebound/koa';
import { withServer } from './listen.js';

const app = new Koa();
app.use(deadline({ limitMs: 5000, graceMs: 0 }));
app.use(async (ctx) => {
  if (ctx.path === '/stall') await new Promise(() => {});
  strictEqual(ctx.deadline, currentDeadline());
  // @ts-expect-error -- the deadline is typed, though Koa's context allows any other name
  strictEqual(ctx.deadline.missing, undefined);
  ctx.body = `${ctx.deadline.remainingMs()}`;
});
// @ts-expect-error -- `limitMs` is required
throws(() => deadline({}), /limitMs/);

void withServer(app.callback(), async (origin) => {
  const leftMs = Number(await (await fetch(origin)).text());
  ok(leftMs > 0 && leftMs <= 5000);
  const headers = { 'X-Timeout-Ms': '50' };
  strictEqual((await fetch(`${origin}/stall`, { headers })).status, 504);
  console.log('ok');
});
