import { once } from 'node:events';
import cors from '@fastify/cors';
import websocket from '@fastify/websocket';
import fastify from 'fastify';
import { WebSocket } from 'ws';
import { currentDeadline } from '../../core/src';
import { createEntry } from '../../core/src/http';
import { backend, client } from '../../core/test/support/backend';
import { runProgram } from '../../core/test/support/child';
import { block, never, recordEvents, serve, sleep, until } from '../../core/test/support/servers';
import { begin, visit } from '../../core/test/support/visitors';
import { deadline } from '../src';
import { gate, guarded, listen, logged, open, runOut } from './support';

test('a route has a limit of its own, and events name its pattern', async () => {
  const events = recordEvents();
  const app = fastify().register(deadline, { limitMs: 30 });
  app.register(
    async (orders) => void orders.get('/:id', { config: { deadline: { limitMs: 90 } } }, never),
    { prefix: '/orders' },
  );
  expect((await visit(`${await listen(app)}/orders/7`)).status).toBe(504);
  expect(events).toMatchObject([{ limitMs: 90, route: '/orders/:id' }]);
});

test("a route's bad option is refused when the route is declared", async () => {
  const app = await fastify().register(deadline, { limitMs: 30 });
  const declare = () => app.get('/', { config: { deadline: { limitMs: -1 } } }, never);
  expect(declare).toThrow(/limitMs .* got -1/);
});

test.each([
  [{ limitMs: -1 }, /limitMs .* got -1/],
  [5000, /must be an object, got 5000/],
])('the option %j stops the start, on a route that is declared first', async (option, message) => {
  const app = guarded().get('/', { config: { deadline: option } }, never);
  await expect(app.ready()).rejects.toThrow(message);
});

test("a route outside the plugin's context keeps a `deadline` config of its own", async () => {
  const app: any = fastify();
  app.get('/', { config: { deadline: 'Friday' } }, async () => 'served');
  app.register(async (inner) => inner.register(deadline, { limitMs: 30 }));
  expect((await visit(await listen(app))).text).toBe('served');
});

test("a route with a long limit does not loosen another's under load", async () => {
  const allowed: number[] = [];
  const app = fastify().register(deadline, { limitMs: 100 });
  app.get('/export', { config: { deadline: { limitMs: 30_000 } } }, never);
  app.get('/:name', (request, reply) => {
    allowed.push(request.deadline.remainingMs());
    block(10);
    reply.send();
  });
  const events = recordEvents();
  const shed = () => events.filter(({ stage }) => stage === 'queued');
  const origin = await listen(app);
  let sent = 0;
  async function user() {
    while (sent++ < 300 && shed().length === 0) await visit(`${origin}/${'a'.repeat(sent % 90)}`);
  }
  await Promise.all(Array.from({ length: 30 }, user));
  expect(new Set(shed().map(({ limitMs }) => limitMs))).toEqual(new Set([100]));
  expect(Math.max(...allowed)).toBeLessThanOrEqual(100);
});

test('a WebSocket is left alone, whether it is real or injected', async () => {
  const app: any = await fastify().register(deadline, { limitMs: 20 }).register(websocket);
  app.get('/', { websocket: true }, (socket) => setTimeout(() => socket.send('late'), 60));
  const origin = await open(app);
  for (const connect of [() => new WebSocket(origin), () => app.injectWS('/')]) {
    const socket = await connect();
    expect(String((await once(socket, 'message'))[0])).toBe('late');
    socket.terminate();
  }
});

test.each(['5000', '0'])(
  "with %s ms, the 504 keeps plugins' headers but not the handler's",
  async (ms) => {
    const app = fastify().register(cors, { origin: true }).register(deadline, { limitMs: 30 });
    app.get('/', (_request, reply) => (reply.header('ETag', '"1"'), never()));
    const headers = { Origin: 'https://shop.example', 'X-Timeout-Ms': ms };
    const reply = await visit(await listen(app), { headers });
    expect([reply.status, reply.headers.etag]).toEqual([504, undefined]);
    expect(reply.headers['access-control-allow-origin']).toBe('https://shop.example');
  },
);

test('a handler has its own deadline when a hook goes on from work that another began', async () => {
  const waiting: (() => void)[] = [];
  const app = fastify().register(deadline, { limitMs: 5000 });
  function preHandler(_request, _reply, done) {
    if (waiting.push(done) === 2) waiting.forEach((resume) => resume());
  }
  app.get('/', { preHandler }, async (request) => currentDeadline() === request.deadline);
  const origin = await listen(app);
  const replies = await Promise.all([visit(origin), visit(origin)]);
  expect(replies.map(({ text }) => text)).toEqual(['true', 'true']);
});

test('a handler that awaits its late reply goes on', async () => {
  let done;
  const app = guarded().get('/', async (_request, reply) => {
    await runOut(reply);
    await reply.send('late');
    done = true;
  });
  expect((await visit(await listen(app))).status).toBe(504);
  await until(() => done);
});

test('the log gets a real late error, but neither our errors nor a late result', async () => {
  const { url } = await backend();
  const { lines, server } = logged();
  const late = {
    call: () => client.get(url),
    result: () => 'late',
    fault: () => Promise.reject(new Error('real')),
  };
  let ended = 0;
  const app = guarded(server).addHook('onResponse', async () => void ended++);
  app.get('/:name', ({ params }, reply) => runOut(reply).then(late[params.name]));
  const origin = await listen(app);
  await Promise.all(Object.keys(late).map((name) => visit(`${origin}/${name}`)));
  await until(() => ended === 3);
  expect(lines.map(({ msg }) => msg)).toEqual(['real']);
});

test("a call that reaches its own limit is logged, without the call's credentials", async () => {
  const { url } = await backend();
  const { lines, server } = logged();
  const config = { headers: { Authorization: 'secret' }, deadline: { timeoutMs: 30 } };
  await visit(await listen(guarded(server).get('/', () => client.get(`${url}/?ms=never`, config))));
  expect(lines).toMatchObject([{ err: { message: expect.stringMatching(/call's limit/) } }]);
  expect(JSON.stringify(lines)).not.toContain('secret');
});

test.each<[string, (reply, call: () => Promise<unknown>) => unknown]>([
  ['a handler', (reply, call) => (void reply.request.signal, call())],
  ['a hijacked reply', (reply, call) => (reply.hijack().raw.write('begun'), call())],
])('the log gets nothing when %s fails because its caller has left', async (_name, handle) => {
  const { url, seen } = await backend();
  const { lines, server } = logged();
  const failed = gate();
  const call = () => client.get(`${url}/?ms=never`).finally(failed.open);
  const app = guarded(server, { cancelOnDisconnect: true });
  const { req } = begin(await listen(app.get('/', async (_request, reply) => handle(reply, call))));
  req.end();
  await until(() => seen.length);
  req.destroy();
  await failed.then(() => sleep(10));
  expect(lines).toEqual([]);
});

test("the log gets nothing when a callee's stream is cut at streamLimitMs", async () => {
  const callee = await serve((_req, res) => void res.write('begun'));
  const { lines, server } = logged();
  let source;
  const app = guarded(server).get('/', async (request, reply) => {
    source = (await client.get(callee, { responseType: 'stream' })).data;
    reply.raw.once('pipe', () =>
      createEntry({ limitMs: 60_000, streamLimitMs: 1 })(request.raw, reply.raw),
    );
    return source;
  });
  await visit(await listen(app)).catch(() => {});
  await until(() => source.closed).then(() => sleep(10));
  expect(lines).toEqual([]);
});

test("a late handler's own lines reach the log", async () => {
  const { lines, server } = logged();
  const app = guarded(server).get('/', async (_request, reply) => {
    await runOut(reply);
    reply.log.child({ order: 7 }).warn('of a child');
    reply.log.error('of %s', 'the reply');
  });
  await visit(await listen(app));
  await until(() => lines.length === 2);
  expect(lines).toMatchObject([{ order: 7, msg: 'of a child' }, { msg: 'of the reply' }]);
});

test('inject() serves a parsed body under the deadline, and times out', async () => {
  // In a process of its own, since Jest cannot load what inject() needs.
  const program = runProgram(require.resolve('./programs/injected'));
  expect(JSON.parse(await program.firstLine())).toMatchObject([[{ a: 1 }, true], { status: 504 }]);
});
