import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import http2 from 'node:http2';
import { PassThrough } from 'node:stream';
import { bodyParser } from '@koa/bodyparser';
import Router from '@koa/router';
import compose from 'koa-compose';
import compress from 'koa-compress';
import serverless from 'serverless-http';
import { currentDeadline, isCallerGone, isDeadlineExceeded } from '../../core/src';
import { backend, client } from '../../core/test/support/backend';
import { aborted, KOAS, LONG_MS, runOut, setLimit } from '../../core/test/support/frameworks';
import {
  afterTest,
  never,
  recordEvents,
  serve,
  sleep,
  until,
} from '../../core/test/support/servers';
import { begin, visit } from '../../core/test/support/visitors';
import { deadline } from '../src';

/** A `deadline()` whose next middleware starts, however busy the machine is. */
const within = (limitMs: number, options = {}) =>
  compose([
    deadline({ ...options, limitMs: LONG_MS }),
    (ctx, next) => (setLimit(ctx, limitMs), next()),
  ]);

describe.each(KOAS)('on $name', ({ load }) => {
  function koa(...middleware) {
    const errors: any[] = [];
    const app = new (load())().on('error', (error) => errors.push(error));
    middleware.forEach((one) => app.use(one));
    return { listener: app.callback(), errors };
  }

  test('outer middleware unwinds at the 504, and a late status changes nothing', async () => {
    let caught, logged;
    const outer = async (ctx, next) => {
      await next().catch((error) => (caught = error));
      await until(() => ctx.body);
      logged = ctx.status;
    };
    const late = (ctx) =>
      once(ctx.res, 'close').then(() => Object.assign(ctx, { status: 201, body: 'late' }));
    const { listener, errors } = koa(outer, within(50), late);
    expect((await visit(await serve(listener))).status).toBe(504);
    await until(() => logged);
    expect([isDeadlineExceeded(caught), logged, errors]).toEqual([true, 504, []]);
  });

  test("outer middleware logs the 504, and not Koa's default status", async () => {
    let logged;
    const outer = (ctx, next) => next().catch(() => (logged = ctx.status));
    await visit(await serve(koa(outer, within(1), never).listener));
    await until(() => logged);
    expect(logged).toBe(504);
  });

  test("outer middleware does not take a refusal for a reply of the app's", async () => {
    let sent;
    const outer = (ctx, next) => next().catch(() => (sent = [ctx.headerSent]));
    const { listener } = koa(outer, deadline({ limitMs: LONG_MS }), never);
    await visit(await serve(listener), { headers: { 'X-Timeout-Ms': 0 } });
    await until(() => sent);
    expect(sent).toEqual([false]);
  });

  test('a write whose caller has left is over when its middleware is', async () => {
    let started, after;
    const { listener } = koa(deadline({ limitMs: LONG_MS }), async (ctx) => {
      await once((started = ctx.res), 'close');
      setImmediate(() => (after = [currentDeadline()]));
    });
    const { req } = begin(await serve(listener), { method: 'POST' });
    await until(() => started);
    req.destroy();
    await until(() => after);
    expect(after).toEqual([undefined]);
  });

  test('middleware keeps its name and properties, by which tools find routers', async () => {
    const routes = new Router().routes();
    const app = new (load())().use(deadline({ limitMs: LONG_MS })).use((_ctx, next) => next());
    await visit(await serve(app.use(routes).callback()));
    expect([app.middleware[2].name, app.middleware[2].router]).toEqual([
      routes.name,
      routes.router,
    ]);
  });

  test('a late body is reported as a late write', async () => {
    const events = recordEvents();
    const late = (ctx) => runOut(ctx).then(() => (ctx.body = 'late'));
    await visit(await serve(koa(within(LONG_MS), late).listener));
    await until(() => events.some(({ type }) => type === 'request.overran'));
    expect(events.map(({ type }) => type)).toContain('request.lateWrite');
  });

  test('the limit covers outer middleware that stalls after the handler', async () => {
    const outer = (_ctx, next) => next().then(never);
    const { listener } = koa(outer, within(50), (ctx) => (ctx.body = 'ready'));
    expect((await visit(await serve(listener))).status).toBe(504);
  });

  test('a route of @koa/router overrides the limit, and events name its pattern', async () => {
    const events = recordEvents();
    const router = new Router().get('/orders/:id', deadline({ limitMs: 150 }), never);
    const { listener } = koa(
      compress({ threshold: 0 }),
      deadline({ limitMs: LONG_MS }),
      router.routes(),
    );
    const headers = { 'Accept-Encoding': 'gzip' };
    const reply = await visit(`${await serve(listener)}/orders/7`, { headers });
    expect(JSON.parse(reply.text).status).toBe(504);
    expect(events[0]).toMatchObject({ limitMs: 150, route: '/orders/:id' });
  });

  test.each([
    ['on a router', (catchAll, fail) => new Router().use(catchAll).get('/', fail).routes()],
    ['on a route', (catchAll, fail) => new Router().get('/', catchAll, fail).routes()],
    [
      'on a composed router',
      (catchAll, fail) => compose([new Router().use(catchAll).get('/', fail).routes()]),
    ],
  ])('a catch-all %s does not turn the 504 into a 500', async (_name, mount) => {
    const { url } = await backend();
    const catchAll = (ctx, next) => next().catch(() => (ctx.status = 500));
    const fail = (ctx) =>
      client.get(url, { deadline: { marginMs: 120_000 } }).catch((error) => {
        if (!ctx.query.own) throw error;
        ctx.status = 500;
      });
    const origin = await serve(koa(deadline({ limitMs: 60_000 }), mount(catchAll, fail)).listener);
    expect([(await visit(origin)).status, (await visit(`${origin}/?own=1`)).status]).toEqual([
      504, 500,
    ]);
  });

  test.each([
    ['/orders/:id', '/ORDERS/7'],
    [/^\/v\d+$/, '/v77'],
  ])("the route %s is named without the caller's text", async (pattern, path) => {
    const events = recordEvents();
    const router = new Router().get(pattern, deadline({ limitMs: 0.001 }), never);
    await visit((await serve(koa(deadline({ limitMs: 60_000 }), router.routes()).listener)) + path);
    expect(events[0].route).toBe(`${pattern}`);
  });

  test('a body that stalls in the parser gets the 504, and never reaches the handler', async () => {
    const handler = jest.fn();
    const { listener } = koa(within(50), bodyParser(), handler);
    const headers = { 'Content-Type': 'application/json' };
    const { req, reply } = begin(await serve(listener), { method: 'POST', headers });
    req.write('{"a":');
    expect((await reply).status).toBe(504);
    await sleep(30);
    expect(handler).not.toHaveBeenCalled();
  });

  test("a late body's stream that fails is reported, and ends no process", async () => {
    const { listener, errors } = koa(within(100), async (ctx) => {
      await aborted(ctx.deadline.signal);
      ctx.body = createReadStream(`${__dirname}/missing`);
    });
    expect((await visit(await serve(listener))).status).toBe(504);
    await until(() => errors.length);
    expect(errors[0].code).toBe('ENOENT');
  });

  test('is served and timed out under serverless-http', async () => {
    const app = new (load())().use(deadline({ limitMs: LONG_MS })).use(bodyParser());
    app.use(
      async (ctx) =>
        (ctx.body = ctx.path === '/slow' ? await (setLimit(ctx, 1), never()) : ctx.request.body),
    );
    const invoke = (path: string): Promise<any> => {
      const headers = { 'content-type': 'application/json' };
      const requestContext = { identity: { sourceIp: '203.0.113.9' } };
      return serverless(app)(
        { httpMethod: 'POST', path, headers, body: '[1]', requestContext },
        {},
      );
    };
    expect(await invoke('/')).toMatchObject({ statusCode: 200, body: '[1]' });
    const { statusCode, body } = await invoke('/slow');
    expect([statusCode, JSON.parse(body).status]).toEqual([504, 504]);
  });

  describe('over HTTP/2', () => {
    async function connect(...middleware) {
      const { listener, errors } = koa(...middleware);
      const session = http2.connect(await serve(http2.createServer(listener)));
      afterTest(() => session.destroy());
      const request = (path = '/', method = 'GET', headers = {}) =>
        session.request({ ':path': path, ':method': method, ...headers });
      const read = async (stream) => {
        const [headers] = await once(stream, 'response');
        return [headers[':status'], (await stream.toArray()).join('')];
      };
      return { request, read, errors };
    }

    test('the 504 leaves the session to other requests, and late writes are harmless', async () => {
      const warn = jest.spyOn(process, 'emitWarning');
      let late = 0;
      const { request, read, errors } = await connect(
        deadline({ limitMs: LONG_MS }),
        async (ctx, next) => {
          if (ctx.path === '/ok')
            return (ctx.body = await until(() => late === 2).then(() => 'ok'));
          await runOut(ctx);
          ctx.cookies.set('a', '1');
          ctx.res.writeHead(200).end('late');
          late++;
          await next();
        },
      );
      const replies = [request('/late'), request('/late', 'HEAD'), request('/ok')].map(read);
      expect(await Promise.all(replies)).toEqual([
        [504, expect.stringContaining('Gateway Timeout')],
        [504, ''],
        [200, 'ok'],
      ]);
      expect(errors).toEqual([]);
      expect(warn).not.toHaveBeenCalled();
      warn.mockRestore();
    });

    test.each([
      ['GET', isCallerGone],
      ['POST', isDeadlineExceeded],
    ])('a reset %s is aborted, and its closed stream is no trouble', async (method, guard) => {
      let signal;
      const { request, errors } = await connect(within(LONG_MS), async (ctx) => {
        ctx.res.on('close', () => method === 'POST' && setLimit(ctx, 1));
        await aborted((signal = ctx.deadline.signal));
        signal.throwIfAborted();
      });
      const stream = request('/', method);
      await until(() => signal);
      stream.close(http2.constants.NGHTTP2_CANCEL);
      await until(() => signal.aborted);
      await sleep(20);
      expect([guard(signal.reason), errors]).toEqual([true, []]);
    });

    test('a header that HTTP/2 forbids resets the stream, and nothing else', async () => {
      let signal;
      const { request } = await connect(within(30), (ctx) => {
        signal = ctx.deadline.signal;
        ctx.set('Keep-Alive', 'timeout=5');
        return never();
      });
      const [error] = await once(request(), 'error');
      expect([error.code, signal.aborted]).toEqual(['ERR_HTTP2_STREAM_ERROR', true]);
    });

    test.each(['early', 'late'])('a reader that starts %s gets no partial body', async (when) => {
      let failure;
      const { request } = await connect(within(50), async (ctx) => {
        if (when === 'late') await aborted(ctx.deadline.signal);
        failure = await ctx.req.toArray().catch((error) => error);
      });
      const stream = request('/', 'PUT');
      stream.write('half');
      const closed = once(stream, 'close');
      stream.once('response', () => stream.end(Buffer.alloc(200_000)).resume());
      expect((await once(stream, 'response'))[0][':status']).toBe(504);
      await closed;
      await until(() => failure);
      expect(isDeadlineExceeded(failure)).toBe(true);
    });

    test.each([
      [1, false],
      [1, true],
      [40_000, false],
      [40_000, true],
    ])(
      'a late reader gets a whole body of %d bytes (partly buffered: %s)',
      async (length, buffered) => {
        let body;
        const { request, read } = await connect(
          deadline({ limitMs: LONG_MS }),
          async (ctx, next) => {
            // As while it waits for its turn.
            if (buffered) ctx.req.read(0);
            await sleep(1);
            await until(() => ctx.req.stream.state.remoteClose);
            await runOut(ctx);
            await next();
          },
          bodyParser({ enableTypes: ['text'] }),
          (ctx) => (body = ctx.request.body),
        );
        const stream = request('/', 'POST', {
          'content-type': 'text/plain',
          'content-length': length,
        });
        expect((await read(stream.end('a'.repeat(length))))[0]).toBe(504);
        await until(() => body);
        expect(body).toHaveLength(length);
      },
    );

    test('the 504 passes beneath a wrapper that holds writes back', async () => {
      const { request, read } = await connect(within(1), ({ res }) => {
        res.write = () => true;
        return never();
      });
      expect(await read(request())).toEqual([504, expect.stringContaining('Gateway Timeout')]);
    });

    test('a stream that is cut does not pass for whole', async () => {
      const { request, read } = await connect(within(50, { streamLimitMs: 100 }), (ctx) => {
        ctx.body = new PassThrough();
        ctx.body.write('part');
      });
      await expect(read(request())).rejects.toMatchObject({ code: 'ERR_HTTP2_STREAM_ERROR' });
    });

    test("the deadline is ambient in a body's events", async () => {
      let stream;
      const { request, read } = await connect(deadline({ limitMs: LONG_MS }), async (ctx) => {
        stream.end('rest');
        const ambient = new Promise((done) =>
          ctx.req.resume().on('end', () => done(currentDeadline())),
        );
        ctx.body = `${(await ambient) === ctx.deadline}`;
      });
      expect(await read((stream = request('/', 'POST')))).toEqual([200, 'true']);
    });
  });
});
