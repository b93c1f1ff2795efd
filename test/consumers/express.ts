import { ok, strictEqual, throws } from 'node:assert';
import express from 'express';
import { currentDeadline } from 'timebound';
import { deadline } from 'timebound/express';
import { withServer } from './listen.js';

const app = express();
app.use(deadline({ limitMs: 5000, trustHeader: (req) => req.path !== '/public' }));
app.get('/stall', deadline({ limitMs: 50, graceMs: 0 }), () => {});
app.get('/items/:id', deadline({ limitMs: 4000 }), (req, res) => {
  strictEqual(req.deadline, currentDeadline());
  // @ts-expect-error -- the deadline is typed
  strictEqual(req.deadline.missing, undefined);
  // A route's own `deadline()` must not cost it the types of its parameters.
  const id: string = req.params.id;
  res.send(`${id} ${req.deadline.remainingMs()}`);
});
// @ts-expect-error -- `limitMs` is required
throws(() => deadline({}), /limitMs/);

void withServer(app, async (origin) => {
  const [id, leftMs] = (await (await fetch(`${origin}/items/7`)).text()).split(' ');
  ok(id === '7' && Number(leftMs) > 0 && Number(leftMs) <= 4000);
  strictEqual((await fetch(`${origin}/stall`)).status, 504);
  console.log('ok');
});
