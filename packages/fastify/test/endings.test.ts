// What follows a handler runs once, in order, and only when the handler is done.

import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import http2 from 'node:http2';
import { Readable } from 'node:stream';
import multipart from '@fastify/multipart';
import fastify from 'fastify';
import { bulkhead, markWrite } from '../../core/src';
import { backend, client } from '../../core/test/support/backend';
import { afterTest, never, sleep, until } from '../../core/test/support/servers';
import { begin, visit } from '../../core/test/support/visitors';
import { deadline } from '../src';
import { gate, guarded, listen, logged, open, POST, runOut, sides } from './support';

/** Adds the hooks with which a transaction plugin rolls back, commits and releases. */
function follow(app) {
  const steps: string[] = [];
  app.addHook('onError', async (_request, _reply, error) => {
    steps.push(`onError ${error.code ?? error.message}`);
  });
  app.addHook('onSend', async () => void steps.push('onSend'));
  app.addHook('onResponse', async () => void steps.push('onResponse'));
  const ended = () => until(() => steps.includes('onResponse')).then(() => sleep(10));
  return { steps, ended };
}

const STOPPED = ['onError ERR_DEADLINE_EXCEEDED', 'onSend', 'onResponse'];

describe.each(sides(200))('%s', (_side, create, status) => {
  describe.each([
    ['a write', POST, true],
    ['a read', {}, false],
  ])('the hooks after %s wait for a handler that', (_kind, method, writing) => {
    test.each<[string, (reply) => unknown, string[]]>([
      ['returns a result', () => ({ done: true }), ['onSend']],
      ['returns nothing', () => {}, ['onSend']],
      ['throws', () => Promise.reject(new Error('fault')), ['onError fault', 'onSend']],
      ['sends later', (reply) => (setTimeout(() => reply.send('done'), 5), reply), ['onSend']],
      ['returns a stream', () => Readable.from(['done']), ['onSend']],
      ['returns a web stream', () => new Blob(['done']).stream(), ['onSend']],
      ['returns a Response', () => new Response('done'), ['onSend']],
      ['hijacks', (reply) => void reply.hijack().raw.end(), []],
    ])('%s', async (_name, finish, sent) => {
      const { lines, server } = logged();
      const app = create(server);
      const { steps, ended } = follow(app);
      app.all('/', async (request, reply) => {
        void request.signal;
        await runOut(reply, { writing });
        await sleep(10);
        steps.push('handler');
        return finish(reply);
      });
      await visit(await listen(app), method);
      await ended();
      expect(steps).toEqual(['handler', ...sent, 'onResponse']);
      expect(lines.map(({ msg }) => msg)).toEqual(sent.length === 2 ? ['fault'] : []);
    });
  });

  test('onResponse runs after a reply whose onSend hook always fails', async () => {
    const app = create();
    const { steps, ended } = follow(app);
    app.get('/', { onSend: () => Promise.reject(new Error('no commit')) }, (_request, reply) =>
      runOut(reply).then(() => 'done'),
    );
    await visit(await listen(app));
    await ended();
    expect(steps).toContain('onError no commit');
  });

  test('a saved upload is there until the handler has passed it on', async () => {
    const { url, paths } = await backend();
    let file;
    const app = create().register(multipart);
    app.post('/', async (request, reply) => {
      const saved = await request.saveRequestFiles();
      file = (saved.files ?? saved)[0].filepath;
      await client.post(`${url}/documents`);
      await runOut(reply);
      await sleep(30);
      await client.post(`${url}/${readFileSync(file)}`);
    });
    const body = new FormData();
    body.set('file', new Blob(['contents']), 'file.txt');
    expect((await fetch(await listen(app), { method: 'POST', body })).status).toBe(status);
    await until(() => paths().length === 2 && !existsSync(file));
    expect(paths()).toEqual(['/documents', '/contents']);
  });

  test('a handler that awaits a reply goes on, if the time runs out in onSend', async () => {
    let done;
    const app = create();
    app.get('/', { onSend: (_request, reply) => runOut(reply) }, async (request, reply) => {
      void request.signal;
      await reply.send('sent');
      done = true;
    });
    expect((await visit(await listen(app))).status).toBe(status);
    await until(() => done);
  });

  test('handlerTimeout still aborts the signal of a write, and its error is handled', async () => {
    const app = create({ handlerTimeout: 500 });
    const { steps, ended } = follow(app);
    app.post('/', async (request, reply) => {
      await Promise.all([runOut(reply, { writing: true }), once(request.signal, 'abort')]);
      await sleep(5);
      return 'result';
    });
    await visit(await listen(app), POST);
    await ended();
    expect(steps).toEqual(['onError FST_ERR_HANDLER_TIMEOUT', 'onSend', 'onResponse']);
  });

  test.each([false, 'idle', true])(
    'with forceCloseConnections %s, onClose follows a write that has its answer',
    async (forceCloseConnections) => {
      const app = create({ forceCloseConnections });
      const { steps } = follow(app);
      app.addHook('onClose', async () => void steps.push('onClose'));
      app.post('/', async (_request, reply) => {
        await runOut(reply, { writing: true });
        await sleep(50);
        steps.push('paid');
        return 'paid';
      });
      const reply = await visit(await open(app), { ...POST, agent: false });
      await app.close();
      expect([reply.status, ...steps]).toEqual([status, 'paid', 'onSend', 'onResponse', 'onClose']);
    },
  );

  test('a stream that was hijacked after an await, and has lost its reader, lets close() end', async () => {
    const app = status === 504 ? guarded({}, { graceMs: 60_000 }) : create();
    const left = gate();
    app.get('/', async (_request, reply) => {
      await sleep(1);
      reply.hijack().raw.on('close', left.open).write('data: 1\n\n');
    });
    const { req } = begin(await open(app));
    await once(req.end(), 'response');
    req.destroy();
    await left;
    let closed;
    void app.close().then(() => (closed = true));
    await until(() => closed, 10_000);
  });
});

test('close() waits for a write whose connection forceCloseConnections has cut', async () => {
  const app = guarded({ forceCloseConnections: true });
  const steps: string[] = [];
  const begun = gate();
  app.addHook('onClose', async () => void steps.push('onClose'));
  app.post('/', async (_request, reply) => {
    markWrite();
    begun.open();
    await once(reply.raw, 'close');
    await sleep(50);
    steps.push('paid');
  });
  visit(await open(app), POST).catch(() => {});
  await begun;
  await app.close();
  expect(steps).toEqual(['paid', 'onClose']);
});

test("onResponse waits no longer than the grace, and sees the 504's status and time", async () => {
  const seen: number[][] = [];
  const app = guarded({}, { graceMs: 300 });
  let answeredAfterMs;
  app.addHook('onResponse', async (_request, { statusCode, elapsedTime }) => {
    seen.push([statusCode, elapsedTime]);
  });
  app.get('/', async (_request, reply) => {
    await runOut(reply);
    answeredAfterMs = reply.elapsedTime;
    reply.code(401);
    await until(() => seen.length);
    return 'after the grace';
  });
  await visit(await listen(app));
  await until(() => seen.length).then(() => sleep(20));
  expect(seen).toEqual([[504, expect.any(Number)]]);
  expect(seen[0][1]).toBeLessThanOrEqual(answeredAfterMs);
});

test("a read's request.signal aborts at the 504", async () => {
  let signal;
  const app = guarded().get('/', (request, reply) => {
    ({ signal } = request);
    return runOut(reply).then(never);
  });
  await visit(await listen(app));
  await until(() => signal.aborted);
});

describe('when the 504 ends the hooks', () => {
  describe.each(['onRequest', 'preParsing', 'preValidation', 'preHandler'])('in %s', (name) => {
    test.each([
      ['an async hook', (work) => async (_request, reply) => work(reply)],
      [
        'a hook with a callback',
        (work) =>
          (_request, reply, ...rest) =>
            void work(reply).then(() => rest.at(-1)()),
      ],
    ])('the error follows %s that takes a lock late', async (_style, hookOf) => {
      const app = guarded();
      const { steps, ended } = follow(app);
      const lock = async (reply) => {
        await runOut(reply);
        await sleep(10);
        steps.push('locked');
      };
      app.get('/', { [name]: hookOf(lock) }, () => steps.push('handler'));
      await visit(await listen(app));
      await ended();
      expect(steps).toEqual(['locked', ...STOPPED]);
    });
  });

  test('an error handler can make the call that releases a lock', async () => {
    const { url, paths } = await backend();
    const app = guarded().setErrorHandler(() => client.delete(`${url}/lock`).then(() => 'freed'));
    app.get('/', { preHandler: (_request, reply) => runOut(reply) }, never);
    await visit(await listen(app));
    await until(() => paths().includes('/lock'));
  });

  test('the hooks before the plugin are cleaned up after a request that came too late', async () => {
    const app = fastify();
    const { steps, ended } = follow(app);
    app.addHook('onRequest', async () => void steps.push('locked'));
    app.register(deadline, { limitMs: 5000 }).get('/', never);
    await visit(await listen(app), { headers: { 'X-Timeout-Ms': '0' } });
    await ended();
    expect(steps).toEqual(['locked', ...STOPPED]);
  });

  test('so are those of a context that was made before the plugin', async () => {
    const app = fastify();
    const { steps, ended } = follow(app);
    app.register(async (inner) => {
      inner.addHook('onRequest', async () => void steps.push('locked')).get('/', never);
    });
    app.register(deadline, { limitMs: 5000 });
    await visit(await listen(app), { headers: { 'X-Timeout-Ms': '0' } });
    await ended();
    expect(steps).toEqual(['locked', ...STOPPED]);
  });

  test('with no hook before the plugin, a request that came too late only gets onResponse', async () => {
    const app = guarded();
    const { steps, ended } = follow(app);
    await visit(await listen(app.get('/', never)), { headers: { 'X-Timeout-Ms': '0' } });
    await ended();
    expect(steps).toEqual(['onResponse']);
  });

  test('the error is sent once for a body that never comes', async () => {
    const app = guarded();
    const { steps, ended } = follow(app);
    app.post('/', { onRequest: async (_request, reply) => void runOut(reply) }, never);
    const headers = { 'Content-Type': 'text/plain', 'Content-Length': 2 };
    begin(await listen(app), { method: 'POST', headers }).req.write('a');
    await ended();
    expect(steps).toEqual(STOPPED);
  });

  test.each<[string, (reply) => Promise<unknown>]>([
    ['after the 504', (reply) => runOut(reply).then(() => void reply.send())],
    ['just before it', async (reply) => (reply.send(), runOut(reply))],
    ['later', async (reply) => (void runOut(reply).then(() => void reply.send()), reply)],
  ])("a hook's own reply, %s, is the only one", async (_when, refuse) => {
    const app = fastify().addHook('onSend', () => sleep(20).then(() => {}));
    const { steps, ended } = follow(app.register(deadline, { limitMs: 60_000 }));
    app.get('/', { preHandler: (_request, reply) => refuse(reply) }, never);
    await visit(await listen(app));
    await ended();
    expect(steps).toEqual(['onSend', 'onResponse']);
  });

  test('a stray reply during the onError hooks does not throw', async () => {
    const failing = gate();
    const app = guarded().addHook('onError', () => (failing.open(), never()));
    let stray;
    async function preHandler(_request, reply) {
      stray = failing.then(() => void reply.send('stray'));
      await runOut(reply);
    }
    await visit(await listen(app.get('/', { preHandler }, never)));
    await expect(stray).resolves.toBeUndefined();
  });
});

test('a late reply over HTTP/2 comes to its usual end, however long it is', async () => {
  const app = guarded({ http2: true }, { graceMs: 60_000 });
  const { steps, ended } = follow(app);
  app.post('/', (_request, reply) =>
    runOut(reply, { writing: true }).then(() => 'x'.repeat(200_000)),
  );
  const session = http2.connect(await app.listen({ port: 0, host: '127.0.0.1' }));
  afterTest(() => (session.destroy(), app.close()));
  const [head] = await once(session.request({ ':method': 'POST' }).end().resume(), 'response');
  await ended();
  expect([head[':status'], ...steps]).toEqual([504, 'onSend', 'onResponse']);
});

test('a plugin that is registered again, further in, ends a request once', async () => {
  const app = guarded();
  const { steps, ended } = follow(app);
  app.register(async (inner) => {
    inner.register(deadline, { limitMs: 30_000 });
    inner.get('/', { preHandler: (_request, reply) => runOut(reply) }, never);
  });
  await visit(await listen(app));
  await ended();
  expect(steps).toEqual(STOPPED);
});

test.each<[string, (reply) => unknown]>([
  ['a stream', () => Readable.from(['done'])],
  ['its reply, and sends a stream', (reply) => reply.send(Readable.from(['done']))],
])(
  'close() ends after a write whose caller has left, and that returns %s',
  async (_what, finish) => {
    const app = guarded();
    const begun = gate();
    app.post('/', async (_request, reply) => {
      begun.open();
      await once(reply.raw, 'close');
      return finish(reply);
    });
    const { req } = begin(await open(app), POST);
    await begun;
    req.destroy();
    let closed;
    void app.close().then(() => (closed = true));
    await until(() => closed);
  },
);

describe('a refusal that is replaced by the 504 of a shed request', () => {
  const full = bulkhead({ name: 'users', max: 1 });
  // Work with no deadline is never refused, so the queue stays full.
  beforeAll(() => {
    for (let i = 0; i <= 100_000; i++) void full.run(never);
  });

  test.each<[string, () => unknown]>([
    ['a body', () => 'no'],
    ['an error', () => new Error('no')],
    ['a stream', () => Readable.from(['no'])],
    ['a web stream', () => new Blob(['no']).stream()],
  ])('comes to its usual end, if it is %s', async (_name, payload) => {
    const app = guarded({}, { graceMs: 60_000 });
    const { steps, ended } = follow(app);
    app.get('/', async (_request, reply) => {
      await Promise.race([full.run(never), full.run(never)]).catch(() => {});
      await reply.code(401).send(payload());
      steps.push('resumed');
    });
    expect((await visit(await listen(app))).status).toBe(504);
    await ended();
    expect(steps.filter((step) => step !== 'onError no').sort()).toEqual([
      'onResponse',
      'onSend',
      'resumed',
    ]);
  });
});
