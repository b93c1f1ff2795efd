import { ok, strictEqual } from 'node:assert';
import Fastify from 'fastify';
import { currentDeadline } from 'timebound';
import { deadline } from 'timebound/fastify';

const app = Fastify({ forceCloseConnections: true });
app.register(deadline, { limitMs: 5000 });
app.get('/stall', { config: { deadline: { limitMs: 50 } } }, () => new Promise(() => {}));
app.get('/', async (request) => {
  strictEqual(request.deadline, currentDeadline());
  // @ts-expect-error -- the deadline is typed
  strictEqual(request.deadline.missing, undefined);
  return request.deadline.remainingMs();
});

void app.listen({ port: 0, host: '127.0.0.1' }).then(async (origin) => {
  const leftMs = Number(await (await fetch(origin)).text());
  ok(leftMs > 0 && leftMs <= 5000);
  strictEqual((await fetch(`${origin}/stall`)).status, 504);
  await app.close();
  console.log('ok');
});
