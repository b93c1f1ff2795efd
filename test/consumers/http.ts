import { ok, strictEqual, throws } from 'node:assert';
import { currentDeadline } from 'timebound';
import { deadline, lifecycleOf } from 'timebound/http';
import { withServer } from './listen.js';

const listener = deadline({ limitMs: 5000, graceMs: 0 }, (req, res) => {
  strictEqual(lifecycleOf(req)?.deadline, currentDeadline());
  if (req.url === '/') res.end(`${currentDeadline()?.remainingMs()}`);
});
// @ts-expect-error -- `limitMs` is required
throws(() => deadline({}, () => {}), /limitMs/);

void withServer(listener, async (origin) => {
  const leftMs = Number(await (await fetch(origin)).text());
  ok(leftMs > 0 && leftMs <= 5000);
  const headers = { 'X-Timeout-Ms': '50' };
  strictEqual((await fetch(`${origin}/stall`, { headers })).status, 504);
  console.log('ok');
});
