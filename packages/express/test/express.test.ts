import { EventEmitter } from 'node:events';
import compression from 'compression';
import cors from 'cors';
import session from 'express-session';
import multer from 'multer';
import { currentDeadline, isCallerGone, isDeadlineExceeded, withoutDeadline } from '../../core/src';
import { client } from '../../core/test/support/backend';
import { aborted, EXPRESSES, LONG_MS, runOut, setLimit } from '../../core/test/support/frameworks';
import { never, recordEvents, serve, sleep, until } from '../../core/test/support/servers';
import { begin, visit } from '../../core/test/support/visitors';
import { deadline } from '../src';

afterEach(() => jest.restoreAllMocks());

describe.each(EXPRESSES)('on $name', ({ load }) => {
  const express = load();
  const appWith = (limitMs: number) =>
    express().use(deadline({ limitMs: LONG_MS }), (req, res, next) => {
      next();
      // Only now, so that the first handler starts however busy the machine is.
      setLimit({ req, res }, limitMs);
    });
  const throwOnAbort = async (req) => {
    await aborted(req.deadline.signal);
    req.deadline.throwIfExpired();
  };

  test('no handler starts after the 504', async () => {
    const write = jest.fn();
    let passed = false;
    const app = appWith(50).use((_req, res, next) => {
      res.on('close', () => (next(), (passed = true)));
    });
    app.use(express.Router().get('/', write));
    expect((await visit(await serve(app))).status).toBe(504);
    await until(() => passed);
    expect(write).not.toHaveBeenCalled();
  });

  test('an error handler that carries on starts no handler after the 504', async () => {
    const seen: unknown[] = [];
    const app = appWith(1).use((_req, res, next) => res.on('close', next));
    app.use((error, _req, _res, next) => (seen.push(error), next()));
    app.use(() => seen.push('handler'));
    app.use((error, _req, _res, _next) => seen.push(error));
    await visit(await serve(app));
    await until(() => seen.length === 2);
    expect(seen.map(isDeadlineExceeded)).toEqual([true, true]);
  });

  test("what follows a handler's own late 500 still runs", async () => {
    const logged = jest.fn();
    const app = appWith(LONG_MS).use((req, res, next) => {
      setLimit({ req, res }, 0.001);
      res.status(req.deadline.expired ? 500 : 200).end();
      next();
    });
    expect((await visit(await serve(app.use(logged)))).status).toBe(500);
    expect(logged).toHaveBeenCalled();
  });

  describe('a request that is refused on arrival', () => {
    const ours = () => deadline({ limitMs: LONG_MS });
    const lock = (_req, _res, next) => next();

    test.each([
      ['deadline() is first', (app) => app.use(ours()), 0],
      ['middleware has run', (app) => app.use(lock, ours()), 1],
      [
        'the first deadline() is for other paths',
        (app) => app.use('/a', ours()).use(lock, ours()),
        1,
      ],
      [
        'the app is inside another',
        (app) => express().use(express.Router().use(lock, app.use(ours()))),
        1,
      ],
    ])('reaches the error handlers only if it must: %s', async (_name, mount, calls) => {
      const events = recordEvents();
      const unlock = jest.fn((_error, res) => res.sendStatus(500));
      const app = mount(express()).use((error, _req, res, _next) => unlock(error, res));
      const reply = await visit(await serve(app), { headers: { 'X-Timeout-Ms': 0 } });
      expect([reply.status, reply.headers.connection]).toEqual([504, 'keep-alive']);
      await until(() => unlock.mock.calls.length >= calls);
      expect(unlock).toHaveBeenCalledTimes(calls);
      expect(events.map(({ type }) => type)).toEqual(['request.expired']);
    });
  });

  test("a route's own deadline() that is already spent tells the error handlers", async () => {
    const unlock = jest.fn();
    const app = express().use(deadline({ limitMs: LONG_MS }));
    app
      .get('/', deadline({ limitMs: 0.001 }), never)
      .use((error, _req, _res, _next) => unlock(error));
    expect((await visit(await serve(app))).status).toBe(504);
    await until(() => unlock.mock.calls.length);
  });

  test('a rejection with no error is an error', async () => {
    const app = appWith(LONG_MS).use(
      () => Promise.reject(),
      (_req, res) => res.end(),
    );
    expect((await visit(await serve(app.set('env', 'test')))).status).toBe(500);
  });

  test("an error handler has its own request's deadline when the error comes from a callback", async () => {
    const app = appWith(LONG_MS).use((_req, _res, next) => {
      withoutDeadline(() => setImmediate(next, new Error('row')));
    });
    app.use((_error, req, res, _next) => res.json(currentDeadline() === req.deadline));
    expect((await visit(await serve(app))).text).toBe('true');
  });

  test("the framework's 404 comes harmlessly late for a body that stalls", async () => {
    const { req, reply } = begin(await serve(appWith(50)), { method: 'POST' });
    req.write('half');
    expect(await reply).toMatchObject({ status: 504, complete: true });
    req.end('rest');
    await sleep(30);
  });

  test.each(['before', 'after'])(
    'the 504 is prompt and readable with compression and a slow session mounted %s us',
    async (order) => {
      const store = new session.MemoryStore();
      store.set = () => {};
      const ours = deadline({ limitMs: LONG_MS });
      const theirs = [
        cors(),
        compression({ threshold: 0 }),
        session({ store, secret: 's', resave: true, saveUninitialized: true }),
      ];
      const app = express().use(order === 'before' ? [theirs, ours] : [ours, theirs], (req, res) =>
        runOut({ req, res }),
      );
      const reply = await visit(await serve(app), { headers: { 'Accept-Encoding': 'gzip' } });
      expect(JSON.parse(reply.text).status).toBe(504);
      expect(reply.headers['access-control-allow-origin']).toBe('*');
      expect(reply.headers['set-cookie']).toBeUndefined();
    },
  );

  test("a handler has its own request's deadline when next comes from a pooled callback", async () => {
    let pool: EventEmitter | undefined;
    let timer;
    const app = express().use(['/1', '/2'], deadline({ limitMs: LONG_MS }));
    app.use(async (req, res, next) => {
      if (req.url === '/1') await runOut({ req, res });
      timer ??= setInterval(() => pool!.emit('row'), 10);
      (pool ??= new EventEmitter()).once('row', next);
    });
    app.use((req, res) => res.json(currentDeadline() === req.deadline));
    const origin = await serve(app);
    const first = await visit(`${origin}/1`);
    const later = [await visit(`${origin}/2`), await visit(`${origin}/no-deadline`)];
    clearInterval(timer);
    expect([first.status, ...later.map(({ text }) => text)]).toEqual([504, 'true', 'true']);
  });

  test('the deadline is ambient after multer has read a body in parts', async () => {
    const app = appWith(LONG_MS).post('/', multer().none(), (req, res) => {
      res.json([req.body.a, currentDeadline() === req.deadline]);
    });
    const headers = { 'Content-Type': 'multipart/form-data; boundary=b' };
    const { req, reply } = begin(await serve(app), { method: 'POST', headers });
    req.write('--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n');
    await sleep(30);
    req.end('1\r\n--b--\r\n');
    expect((await reply).text).toBe('["1",true]');
  });

  test('a route in a sub-app overrides the limit, and events name its pattern', async () => {
    const events = recordEvents();
    const sub = express().get('/:id', deadline({ limitMs: 150 }), never);
    const reply = await visit(
      `${await serve(
        express()
          .use(deadline({ limitMs: LONG_MS }))
          .use('/orders', sub),
      )}/orders/7`,
    );
    expect(reply.status).toBe(504);
    expect(events[0]).toMatchObject({ limitMs: 150, path: '/orders/7', route: '/orders/:id' });
  });

  test("an async handler's rejection reaches the error handlers once", async () => {
    const seen: string[] = [];
    const app = appWith(LONG_MS).use(() => Promise.reject(new Error('first')));
    app.use(async (error, _req, _res, _next) => {
      throw new Error(`${seen.push(error.message) && 'second'}`);
    });
    app.use((error, _req, res, _next) => res.json([...seen, error.message]));
    expect((await visit(await serve(app))).text).toBe('["first","second"]');
  });

  describe("Express's log", () => {
    async function logOf(app, path = '') {
      const log = jest.spyOn(console, 'error').mockImplementation(() => {});
      app.set('env', 'production');
      // Wrapped, so that the server does not show which app is outermost.
      const origin = await serve((req, res) => app(req, res));
      expect((await visit(origin + path)).status).toBe(504);
      await sleep(30);
      return { log, origin };
    }

    test('is spared our errors, which error handlers see, even those mounted later', async () => {
      const seen: unknown[] = [];
      let arrived;
      const app = express().use(deadline({ limitMs: LONG_MS }), (req, res) => {
        if (req.url === '/leave') arrived = true;
        else setLimit({ req, res }, 1);
        return throwOnAbort(req);
      });
      const { log, origin } = await logOf(app);
      app.use((error, _req, _res, next) => (seen.push(error), next(error)));
      await visit(origin);
      await until(() => seen.length);
      const { req } = begin(`${origin}/leave`);
      await until(() => arrived);
      req.destroy();
      await until(() => seen.length === 2);
      await sleep(30);
      expect([isDeadlineExceeded(seen[0]), isCallerGone(seen[1])]).toEqual([true, true]);
      expect(log).not.toHaveBeenCalled();
    });

    test.each([
      ['an app', (sub) => sub],
      ['a router', (sub) => express.Router().use(sub)],
    ])("leaves the errors of a sub-app in %s to its parent's handler", async (_name, wrap) => {
      const handler = jest.fn();
      const app = express().use('/sub', wrap(appWith(30).use(throwOnAbort)));
      await logOf(
        app.use((error, _req, _res, _next) => handler(error)),
        '/sub',
      );
      await until(() => handler.mock.calls.length);
      expect(handler).toHaveBeenCalledTimes(1);
    });

    test('leaves the errors of a sub-app with its own deadline() to the outer app', async () => {
      const handler = jest.fn();
      const app = express().use(deadline({ limitMs: LONG_MS }));
      app.use(express.Router().use(appWith(1).use(throwOnAbort)));
      await logOf(app.use((error, _req, _res, _next) => handler(error)));
      await until(() => handler.mock.calls.length);
    });

    test('still gets a real late error', async () => {
      const app = appWith(30).use((req) => throwOnAbort(req).catch(() => JSON.parse('{')));
      expect((await logOf(app)).log).toHaveBeenCalledTimes(1);
    });
  });

  test('a route that is added after the first request gets our 504 for a refused call', async () => {
    const app = express()
      .set('env', 'test')
      .use(deadline({ limitMs: LONG_MS }));
    const origin = await serve(app);
    await visit(origin);
    app.get('/', () => client.get(origin, { deadline: { marginMs: LONG_MS } }));
    const { status, headers } = await visit(origin);
    expect([status, headers['content-type']]).toEqual([504, 'application/problem+json']);
  });

  test('two installed copies share one deadline and one 504', async () => {
    let other;
    jest.isolateModules(() => (other = { ...require('../src'), ...require('../../core/src') }));
    expect(other.deadline).not.toBe(deadline);
    const events = recordEvents();
    let seen;
    const app = express().use(deadline({ limitMs: LONG_MS }));
    app.use(other.deadline({ limitMs: LONG_MS }), (req, res) => {
      setLimit({ req, res }, 150);
      seen = [req.deadline, other.currentDeadline()];
    });
    expect((await visit(await serve(app))).status).toBe(504);
    expect(seen[0]).toBe(seen[1]);
    expect(other.isDeadlineExceeded(seen[0].signal.reason)).toBe(true);
    expect(events).toMatchObject([{ type: 'request.expired', limitMs: 150 }]);
  });
});
