import { EventEmitter } from 'node:events';
import { Readable } from 'node:stream';
import session from 'express-session';
import { createMocks } from 'node-mocks-http';
import PQueue from 'p-queue';
import { backend, client, plainPost } from '../../core/test/support/backend';
import { EXPRESSES, LONG_MS, runOut, setLimit } from '../../core/test/support/frameworks';
import { never, serve, sleep, until } from '../../core/test/support/servers';
import { begin, visit } from '../../core/test/support/visitors';
import { deadline } from '../src';

describe.each(EXPRESSES)('on $name', ({ load }) => {
  const express = load();
  const guarded = () => express().use(deadline({ limitMs: LONG_MS }));

  function anotherCopy() {
    let copy;
    jest.isolateModules(() => (copy = load()));
    return copy;
  }

  test.each(['before', 'after'])(
    "a wrapper put on the router's layers %s ours still runs",
    async (order) => {
      const app = anotherCopy()().use(deadline({ limitMs: LONG_MS }));
      app.get(
        '/',
        () => JSON.parse('{'),
        (_error, _req, res, _next) => res.end(),
      );
      const origin = await serve(app);
      if (order === 'after') await visit(origin);
      const layer = Object.getPrototypeOf((app._router ?? app.router).stack[0]);
      const names = layer.handleRequest
        ? ['handleRequest', 'handleError']
        : ['handle_request', 'handle_error'];
      const spies = names.map((name) => jest.spyOn(layer, name));
      await visit(origin);
      spies.forEach((spy) => spy.mockClear());
      await visit(origin);
      for (const spy of spies)
        expect(spy.mock.contexts).toContain(
          (app._router ?? app.router).stack.find(({ route }) => route).route.stack[
            spies.indexOf(spy)
          ],
        );
    },
  );

  test('a handler has the same next as the request, and its layer keeps its name', async () => {
    const named = Object.assign((req, res, next) => res.json(next === req.next), { tag: 1 });
    const app = guarded().use((_req, _res, next) => next(), named);
    expect((await visit(await serve(app))).text).toBe('true');
    const { handle } = (app._router ?? app.router).stack.find(({ handle }) => handle.tag);
    expect([handle.name, handle.length]).toEqual([named.name, 3]);
  });

  test('a rejection that a wrapper has passed on already is not passed on again', async () => {
    const seen = jest.fn((_error, _req, res, _next) => res.end());
    const router = express.Router().use((_req, _res, next) => {
      const result = Promise.reject(new Error('once'));
      result.catch(next);
      return result;
    });
    const app = guarded().use(router, (a, b, c, d) => seen(a, b, c, d));
    await visit(await serve(app.use((a, b, c, d) => seen(a, b, c, d))));
    await sleep(10);
    // Express 5 does pass it on again, with or without timebound.
    expect(seen).toHaveBeenCalledTimes(app._router ? 1 : 2);
  });

  test.each([
    ['router', (copy, ...handlers) => copy.Router().use(...handlers)],
    ['app', (copy, ...handlers) => copy().use(...handlers)],
  ])("no handler of another copy's %s starts after the 504", async (_name, make) => {
    const write = jest.fn();
    let passed;
    const slow = (req, res, next) =>
      void runOut({ req, res }).then(() => (next(), (passed = true)));
    const app = guarded().use(make(anotherCopy(), slow, write));
    expect((await visit(await serve(app))).status).toBe(504);
    await until(() => passed);
    expect(write).not.toHaveBeenCalled();
  });

  test('a shared queue goes on when an error has to leave two routers', async () => {
    const { url, seen } = await backend();
    const visits: any[] = [];
    const queue = new PQueue({ concurrency: 1 });
    const inner = express.Router().get('/:name', (req, res, next) => {
      if (visits.push({ req, res }) === 2) setLimit(visits[0], 1);
      queue.add(() => client.get(url + req.url)).then(({ data }) => res.send(data), next);
    });
    const origin = await serve(guarded().use(express.Router().use(inner)));
    void visit(`${origin}/first?ms=never`);
    await until(() => seen.length);
    expect((await visit(`${origin}/second`)).text).toBe('/second');
  });

  test("a login's session is saved though the client drops the connection on the redirect", async () => {
    const { url, seen } = await backend();
    const store = new session.MemoryStore();
    store.set = (_id, _data, done) =>
      void client.put(`${url}/session?ms=80`).then(() => done!(), done);
    const app = guarded().use(
      session({ store, secret: 's', resave: false, saveUninitialized: true }),
    );
    const { req } = begin(await serve(app.get('/', (_req, res) => res.redirect('/home'))));
    req.on('response', () => req.destroy()).end();
    await until(() => seen[0]?.outcome);
    expect(seen[0].outcome).toBe('done');
  });

  test.each([
    ['sent', (res) => res.json('ok')],
    ['piped', (res) => Readable.from(['ok']).pipe(res)],
    ['a file', (res) => res.sendFile(__filename)],
  ])(
    'a write that is seen through has its body parsed and its session saved, if its reply is %s',
    async (_name, send) => {
      const { url } = await backend();
      const store = new session.MemoryStore();
      const saved = jest.spyOn(store, 'set');
      const app = guarded().use(
        session({ store, secret: 's', resave: false, saveUninitialized: false }),
      );
      const charge = (req, res, next) => {
        const { socket } = req;
        void plainPost(url)
          .then(() => until(() => req.complete))
          .then(() => runOut({ req, res }))
          .then(() => until(() => socket.destroyed))
          .then(() => next());
      };
      app.post(
        '/',
        charge,
        express.json(),
        (req, res) => ((req.session.cart = req.body), send(res)),
      );
      const headers = { 'Content-Type': 'application/json' };
      const { req, reply } = begin(await serve(app), { method: 'POST', headers });
      req.end('["book"]');
      expect((await reply).status).toBe(504);
      await until(() => saved.mock.calls.length);
      expect(saved.mock.calls[0][1]).toMatchObject({ cart: ['book'] });
    },
  );

  test('a lazy thenable that a handler returns is run no more often than without us', async () => {
    async function runsOn(app) {
      const then = jest.fn();
      app.use((req, res) => {
        if (req.deadline) setLimit({ req, res }, 1);
        else setImmediate(() => res.end());
        return { then };
      });
      await visit(await serve(app));
      return then.mock.calls.length;
    }
    expect(await runsOn(guarded())).toBe(await runsOn(express()));
  });

  test.each([
    [200, (_req, res) => res.json({ ok: true })],
    [504, never],
  ])('a request of node-mocks-http is answered %d', async (status, handler) => {
    for (const options of [{ eventEmitter: EventEmitter }, {}]) {
      const { req, res } = createMocks({ url: '/' }, options);
      express()
        .use(deadline({ limitMs: status === 200 ? LONG_MS : 50 }))
        .get('/', handler)(req, res);
      await until(() => res._isEndCalled());
      expect([res.statusCode, res._getJSONData().status ?? 200]).toEqual([status, status]);
    }
  });
});
