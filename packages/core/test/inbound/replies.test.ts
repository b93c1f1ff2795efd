import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { inspect } from 'node:util';
import { createProxyMiddleware } from 'http-proxy-middleware';
import type { DeadlineOptions } from '../../src';
import { backend, client } from '../support/backend';
import { aborted, ADAPTERS, limited, LONG_MS, type Visit } from '../support/frameworks';
import { afterTest, never, recordEvents, serve, until } from '../support/servers';
import { skippableClock } from '../support/skippable-clock';
import { steadyClock } from '../support/steady-clock';
import { visit } from '../support/visitors';
import { callee } from './callee';

describe.each(ADAPTERS)('the reply on $name', ({ app }) => {
  const start = (options: DeadlineOptions, handler: (visit: Visit) => unknown) =>
    serve(
      app()
        .deadline({ ...options, limitMs: LONG_MS })
        .handle(limited(options.limitMs, handler)),
    );

  test.each<[string, (url: string, visit: Visit) => unknown]>([
    ['a call', (url) => client.get(url)],
    ['a signal', (url, { deadline }) => fetch(url, { signal: deadline.signal })],
  ])('keeps the connection when %s fails the handler', async (_name, wait) => {
    const { hanging } = await callee();
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    const ports = new Set();
    const origin = await start({ limitMs: LONG_MS }, (visit) => {
      ports.add(visit.req.socket.remotePort);
      return wait(hanging(visit), visit);
    });
    const replies = [await visit(origin, { agent }), await visit(origin, { agent })];
    expect([...replies.map(({ status }) => status), ports.size]).toEqual([504, 504, 1]);
  });

  test("has the 504's reason phrase, and not the handler's", async () => {
    const origin = await start(
      { limitMs: 1 },
      ({ res }) => ((res.statusMessage = 'Created'), never()),
    );
    const [res] = await once(http.get(origin), 'response');
    expect(res.resume().statusMessage).toBe('Gateway Timeout');
  });

  test("keeps the headers given to writeHead when a marker is added to the handler's own", async () => {
    const failing = await serve((_req, res) =>
      res.writeHead(503, { 'X-Retry-Exhausted': 1 }).end(),
    );
    const origin = await start({ limitMs: LONG_MS }, async ({ res }) => {
      await client.get(failing).catch(() => {});
      res.writeHead(502, ['Set-Cookie', 'a=1', 'Set-Cookie', 'b=2']).end();
    });
    const { headers } = await visit(origin);
    expect(headers).toMatchObject({ 'set-cookie': ['a=1', 'b=2'], 'x-retry-exhausted': '1' });
  });

  test('stops feeding an endless loop of late writes after the grace', async () => {
    let rows = 0;
    const origin = await start({ limitMs: 1, graceMs: 0 }, async ({ res }) => {
      await new Promise((resolve) => res.once('close', resolve));
      for (; rows < 1000; rows++) {
        if (!res.write('row')) await new Promise((go) => res.once('drain', go));
      }
    });
    await visit(origin);
    await until(() => rows > 0);
    const before = rows;
    for (let turn = 0; turn < 20; turn++) await new Promise(setImmediate);
    expect(rows - before).toBeLessThan(10);
  });

  test('lets go of an upload that stalls after it', async () => {
    const origin = await start({ limitMs: 1 }, never);
    jest.useFakeTimers({
      advanceTimers: true,
      doNotFake: ['nextTick', 'setImmediate', 'performance'],
    });
    afterTest(() => jest.useRealTimers());
    const port = Number(new URL(origin).port);
    const socket = net.connect({ port, host: '127.0.0.1', allowHalfOpen: true });
    afterTest(() => socket.destroy());
    socket.write('PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\n');
    await once(socket.on('error', () => {}).resume(), 'end');
    jest.advanceTimersByTime(30_000);
    await until(() => (socket.write('a'), socket.destroyed));
    expect(socket.errored).toMatchObject({ syscall: 'write' });
  });

  test('closes the connection under a handler that runs on', async () => {
    expect((await visit(await start({ limitMs: 30 }, never))).headers.connection).toBe('close');
  });

  test.each([
    ['while the handler runs', LONG_MS, 'keep-alive'],
    ['on arrival', '0', 'close'],
  ])('reaches a client that is still writing its upload, %s', async (_name, ms, connection) => {
    const origin = await start({ limitMs: 1 }, never);
    const socket = net.connect(Number(new URL(origin).port), '127.0.0.1').pause();
    afterTest(() => socket.destroy());
    const body = Buffer.alloc(16 << 20);
    const head = `X-Timeout-Ms: ${ms}\r\nConnection: ${connection}\r\nContent-Length: ${body.length}`;
    socket.on('error', () => {}).write(`PUT / HTTP/1.1\r\nHost: a\r\n${head}\r\n\r\n`);
    expect(await new Promise((resolve) => socket.write(body, resolve))).toBeFalsy();
    expect((await socket.toArray()).join('')).toMatch(/^HTTP\/1.1 504/);
  });

  test.each([
    ['is refused', { marginMs: LONG_MS }],
    ['runs out of time', { marginMs: 1800 }],
  ])("is the handler's own 500 after it has caught a call that %s", async (_name, deadline) => {
    const { url } = await backend();
    const built = app().deadline({ limitMs: LONG_MS }).catchAll();
    const listener = built.handle(
      limited(2000, ({ res, ctx }) =>
        client.get(`${url}/?ms=never`, { deadline }).catch(() => {
          if (ctx) ctx.status = 500;
          else res.statusCode = 500;
          return 'mine';
        }),
      ),
    );
    expect(await visit(await serve(listener))).toMatchObject({ status: 500, text: 'mine' });
  });

  test.each(['GET', 'POST'])("frees the socket of a proxy's late upstream: %s", async (method) => {
    const { url, seen, outlasting } = await callee();
    const agent = new http.Agent({ keepAlive: true });
    const proxy = createProxyMiddleware({ target: url, agent });
    const origin = await start({ limitMs: LONG_MS }, (visit) => {
      outlasting(visit, '/');
      void proxy(visit.req, visit.res);
    });
    expect((await visit(origin, { method })).status).toBe(504);
    await until(() => seen[0]?.outcome && Object.keys(agent.sockets).length === 0);
  });

  test.each([
    [{ 'x-envoy-expected-rq-timeout-ms': 100 }, undefined],
    [{ 'x-envoy-expected-rq-timeout-ms': 100, 'X-Timeout-Ms': 900 }, undefined],
    [{ 'x-envoy-expected-rq-timeout-ms': 100, 'X-Timeout-Ms': 101 }, '1'],
  ])("says that the caller's time is up only if all of it is: %j", async (headers, marker) => {
    // A request that ran out of time while it waited for a busy loop would be shed, with no marker.
    steadyClock();
    const header = ['X-Timeout-Ms', 'x-envoy-expected-rq-timeout-ms'];
    const reply = await visit(await start({ limitMs: LONG_MS, header }, never), { headers });
    expect([reply.status, reply.headers['x-deadline-expired']]).toEqual([504, marker]);
  });

  test('is not reported as late for a slow reader', async () => {
    const events = recordEvents();
    const body = Buffer.alloc(16 << 20);
    const origin = await start({ limitMs: LONG_MS }, ({ res }) => void res.end(body));
    const [res] = await once(http.get(`${origin}/download`), 'response');
    skippableClock()(LONG_MS);
    await once(res.resume(), 'end');
    expect(events.filter(({ path }) => path === '/download')).toEqual([]);
  });

  test('may hold the deadline, which shows nothing of its request', async () => {
    const origin = await start({ limitMs: LONG_MS }, async ({ deadline }) => {
      await Promise.race([aborted(deadline.signal), null]);
      return `${JSON.stringify(deadline)}\n${inspect(deadline, { depth: 9, customInspect: false })}`;
    });
    const { text } = await visit(origin, { headers: { Authorization: 'secret' } });
    expect(JSON.parse(text.split('\n')[0])).toEqual({
      remainingMs: expect.any(Number),
      expired: false,
      signal: { aborted: false },
    });
    expect(text).not.toContain('secret');
  });
});
