import { once } from 'node:events';
import http from 'node:http';
import { PassThrough } from 'node:stream';
import { WebSocket, WebSocketServer } from 'ws';
import {
  currentDeadline,
  DeadlineExceededError,
  type DeadlineOptions,
  isCallerGone,
  isDeadlineExceeded,
  withDeadline,
  withoutDeadline,
} from '../../src';
import { client } from '../support/backend';
import {
  aborted,
  ADAPTERS,
  limited,
  LONG_MS,
  runOut,
  setLimit,
  type Visit,
} from '../support/frameworks';
import { block, failureOf, never, recordEvents, serve, sleep, until } from '../support/servers';
import { begin, pipelined, visit } from '../support/visitors';
import { callee } from './callee';

describe.each(ADAPTERS)('a request on $name', ({ app, family }) => {
  /** Serves `handler`, and keeps each visit with the signal that it had from the start. */
  async function start(options: DeadlineOptions, handler: (visit: Visit) => unknown = never) {
    const seen: (Visit & { signal: AbortSignal })[] = [];
    const built = app().deadline({ ...options, limitMs: LONG_MS });
    const origin = await serve(
      built.handle((visit) => {
        seen.push({ ...visit, signal: visit.deadline.signal });
        return limited(options.limitMs, handler)(visit);
      }),
    );
    return { origin, seen, errors: built.errors };
  }

  describe('that expires before its headers', () => {
    test('gets a 504, and only then is its signal aborted', async () => {
      const events = recordEvents();
      let endedAtAbort;
      const { origin, seen, errors } = await start({ limitMs: 50 }, ({ res, deadline }) => {
        deadline.signal.onabort = () => (endedAtAbort = res.finished);
        return never();
      });
      const reply = await visit(`${origin}/orders?token=secret`);
      expect(reply).toMatchObject({
        status: 504,
        headers: {
          'content-type': 'application/problem+json',
          'content-length': `${reply.text.length}`,
          'cache-control': 'no-store, no-transform',
        },
      });
      expect(JSON.parse(reply.text).detail).toMatch(/local limit of 50 ms/);
      expect(reply.ms).toBeGreaterThanOrEqual(50);
      expect(endedAtAbort).toBe(true);
      expect(seen[0].signal.reason).toBeInstanceOf(DeadlineExceededError);
      expect(errors).toEqual([]);
      expect(events).toEqual([
        {
          type: 'request.expired',
          method: 'GET',
          path: '/orders',
          route: family === 'fastify' ? '*' : undefined,
          stage: 'running',
          limit: 'local',
          limitMs: 50,
          elapsedMs: expect.any(Number),
          enforced: true,
          spent: expect.any(Array),
        },
      ]);
    });

    test('on arrival runs no handler, and keeps its connection', async () => {
      const events = recordEvents();
      const { origin, seen } = await start({ limitMs: LONG_MS });
      const reply = await visit(origin, { headers: { 'X-Timeout-Ms': '0' } });
      expect(reply).toMatchObject({ status: 504, headers: { connection: 'keep-alive' } });
      expect(seen).toEqual([]);
      expect(events).toMatchObject([{ stage: 'arrival', limit: 'caller', limitMs: 0 }]);
    });

    test('gets no body for HEAD, even from a server that is strict about it', async () => {
      const listener = app().deadline({ limitMs: 30 }).handle(never);
      const origin = await serve(
        http.createServer({ rejectNonStandardBodyWrites: true }, listener),
      );
      expect(await visit(origin, { method: 'HEAD' })).toMatchObject({ status: 504, text: '' });
    });

    test("loses the handler's headers, and keeps those that belong on an error", async () => {
      const kept = {
        'access-control-allow-origin': '*',
        'content-security-policy': "default-src 'none'",
        'x-request-id': '7',
      };
      const dropped = {
        etag: '"1"',
        'content-disposition': 'attachment',
        'content-encoding': 'gzip',
        'set-cookie': 'a=1',
        location: '/there',
        trailer: 'x-sum',
        'cdn-cache-control': 'max-age=60',
      };
      const { origin } = await start({ limitMs: 30 }, ({ res }) => {
        const all = { ...kept, ...dropped, 'cache-control': 'public' };
        for (const [name, value] of Object.entries(all)) res.setHeader(name, value);
        res.statusMessage = 'Created';
        return never();
      });
      const { headers } = await visit(origin);
      expect(headers).toMatchObject({ ...kept, 'cache-control': 'no-store, no-transform' });
      expect(Object.keys(dropped).filter((name) => name in headers)).toEqual([]);
    });

    test('lets a hook on writeHead add a timing, but no cookie', async () => {
      const { origin } = await start({ limitMs: 30 }, ({ res }) => {
        require('on-headers')(res, () => {
          res.setHeader('X-Response-Time', '30ms').setHeader('Set-Cookie', 'a=1');
        });
        return never();
      });
      const { headers } = await visit(origin);
      expect([headers['x-response-time'], headers['set-cookie']]).toEqual(['30ms', undefined]);
    });

    test.each([
      ['throws', () => JSON.parse('{')],
      ['does not call through', () => {}],
    ])('gets its 504 past a hook on writeHead that %s', async (_name, writeHead) => {
      const { origin } = await start({ limitMs: 30 }, ({ res }) => {
        Object.assign(res, { writeHead });
        return never();
      });
      expect(await visit(origin)).toMatchObject({ status: 504, complete: true });
    });

    test('has its calls refused until the handler ends, and reports one late write', async () => {
      const events = recordEvents();
      const { url, seen: hits } = await callee();
      const facts: unknown[] = [];
      const { origin, seen } = await start({ limitMs: 30 }, async ({ res, deadline }) => {
        await aborted(deadline.signal);
        facts.push(isDeadlineExceeded(await failureOf(client.get(url))));
        res.write('late');
        facts.push(currentDeadline()?.expired);
        res.end();
        facts.push(currentDeadline(), (await client.get(url)).data);
      });
      await visit(origin);
      await until(() => facts.length === 4);
      expect(facts).toEqual([true, true, undefined, '/']);
      expect(hits).toHaveLength(1);
      expect(seen[0].deadline.expired).toBe(true);
      expect(events.filter(({ type }) => type === 'request.lateWrite')).toHaveLength(1);
    });

    test('has a call refused on a blocked loop, though no timer has fired', async () => {
      const { url, seen: hits } = await callee();
      const { origin } = await start({ limitMs: 20 }, () => (block(30), client.get(url)));
      expect((await visit(origin)).status).toBe(504);
      expect(hits).toEqual([]);
    });

    test('still gets a reply that beats the timer', async () => {
      const { origin, seen } = await start({ limitMs: 20 }, () => (block(30), 'made it'));
      expect(await visit(origin)).toMatchObject({ status: 200, text: 'made it' });
      expect(seen[0].signal.aborted).toBe(false);
    });

    test('reports a real late error, which spares the next request of its client', async () => {
      const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
      const built = app().deadline({ limitMs: LONG_MS });
      let second = false;
      const listener = built.handle(async ({ req, res }) => {
        if (req.url === '/a') setLimit({ req, res }, 1);
        second = req.url === '/b';
        await until(() => (req.url === '/b' ? built.errors.length : second));
        if (req.url === '/a') throw new Error('late');
        return sleep(20).then(() => 'b');
      });
      const origin = await serve(listener);
      const first = await visit(`${origin}/a`, { agent });
      expect(first.status).toBe(504);
      expect(await visit(`${origin}/b`, { agent })).toMatchObject({ status: 200, text: 'b' });
      expect(built.errors).toMatchObject([{ message: 'late' }]);
    });

    test('harms no pipelined neighbour, ahead of it or behind', async () => {
      const built = app().deadline({ limitMs: LONG_MS });
      const listener = built.handle(async ({ req, res }) => {
        if (req.url === '/ok') return until(() => built.errors.length === 2).then(() => 'ok');
        setLimit({ req, res }, 1);
        await until(() => res.finished);
        throw new Error('late');
      });
      const origin = await serve(listener);
      const { statuses } = await pipelined(origin, ['/slow', '/ok', '/slow', '/ok']);
      await until(() => statuses().length === 4);
      expect(statuses()).toEqual([504, 200, 504, 200]);
    });

    test('leaves a late reader the whole body, not an empty one', async () => {
      let body;
      const { origin } = await start({ limitMs: LONG_MS }, async ({ req, res }) => {
        await until(() => req.complete);
        await runOut({ req, res });
        await sleep(20);
        body = (await req.toArray()).join('');
      });
      const { req, reply } = begin(origin, { method: 'PUT' });
      req.end('precious');
      expect((await reply).status).toBe(504);
      await until(() => body !== undefined);
      expect(body).toBe('precious');
    });

    test('fails the reader of a body that will never be complete', async () => {
      let failure;
      const { origin } = await start({ limitMs: 50 }, async ({ req }) => {
        failure = await failureOf(req.toArray());
      });
      const { req, reply } = begin(origin, { method: 'PUT' });
      req.write('half');
      expect((await reply).status).toBe(504);
      await until(() => failure);
      expect(isDeadlineExceeded(failure)).toBe(true);
    });

    test('leaves a source alone that feeds others too', async () => {
      const source = new PassThrough();
      const other = source.pipe(new PassThrough());
      const { origin } = await start({ limitMs: 30 }, ({ res }) => void source.pipe(res));
      expect((await visit(origin)).status).toBe(504);
      source.end('news');
      expect((await other.toArray()).join('')).toBe('news');
    });
  });

  describe('whose handler throws a deadline error', () => {
    async function behindCatchAll(limitMs: number, handler: (visit: Visit) => unknown) {
      const built = app().deadline({ limitMs: LONG_MS }).catchAll();
      const origin = await serve(built.handle(limited(limitMs, handler)));
      return { ...(await visit(origin)), errors: built.errors };
    }

    test.each<[string, (visit: Visit) => unknown]>([
      ['a call', async () => client.get(await serve(() => {}))],
      ['throwIfExpired()', ({ deadline }) => (block(40), deadline.throwIfExpired())],
      ['its signal', ({ deadline }) => (block(40), deadline.signal.throwIfAborted())],
      ['a step', () => (block(40), withDeadline(1000, never))],
    ])('from %s gets the 504 past a catch-all, which sees the error', async (_name, handler) => {
      const { status, headers, errors } = await behindCatchAll(30, handler);
      expect([status, headers['content-type']]).toEqual([504, 'application/problem+json']);
      await until(() => errors.length);
      expect(errors.map(isDeadlineExceeded)).toEqual([true]);
    });

    test("with time to spare gets the catch-all's reply", async () => {
      const reply = await behindCatchAll(LONG_MS, () => withDeadline(10, never));
      expect(reply).toMatchObject({ status: 500, text: 'caught' });
    });

    test('may catch it and send a fallback', async () => {
      const hung = await serve(() => {});
      const reply = await behindCatchAll(LONG_MS, () =>
        client.get(hung, { deadline: { marginMs: LONG_MS } }).catch(() => 'fallback'),
      );
      expect(reply).toMatchObject({ status: 200, text: 'fallback' });
    });
  });

  describe('whose response has begun', () => {
    test('outlives the limit, and so do its calls', async () => {
      const { url } = await callee();
      const { origin, seen } = await start({ limitMs: 50 }, ({ deadline, res }) => {
        const body = new PassThrough();
        if (family === 'express') res.flushHeaders();
        void sleep(120).then(async () => {
          body.end(`${(await client.get(url)).data} ${deadline.remainingMs()}`);
        });
        return body;
      });
      expect(await visit(origin)).toMatchObject({ status: 200, text: '/ Infinity' });
      expect(seen[0].signal.aborted).toBe(false);
    });

    test.each([
      ['longer', { limitMs: 50, streamLimitMs: 120 }, 0],
      ['shorter', { limitMs: LONG_MS, streamLimitMs: 120 }, 0],
      ['already spent', { limitMs: LONG_MS, streamLimitMs: 20 }, 120],
    ])('is cut, visibly, at a stream limit that is %s', async (_name, options, delayMs) => {
      const events = recordEvents();
      const { origin, seen } = await start(options, async ({ res }) => {
        if (delayMs) await sleep(delayMs);
        res.write('part');
      });
      const reply = await visit(origin);
      expect(reply).toMatchObject({ status: 200, text: 'part', complete: false });
      expect(reply.ms).toBeGreaterThanOrEqual(115);
      expect(seen[0].signal.reason).toMatchObject({ limit: 'stream' });
      expect(events).toMatchObject([
        { type: 'request.expired', stage: 'running', limit: 'stream' },
      ]);
    });
  });

  describe('whose caller leaves', () => {
    test.each([
      ['GET', {}, false, true],
      ['HEAD', {}, false, true],
      ['OPTIONS', {}, false, true],
      ['POST', {}, false, false],
      ['DELETE', {}, false, false],
      ['POST', { cancelOnDisconnect: true }, false, true],
      ['GET', { cancelOnDisconnect: false }, false, false],
      ['GET', { enforce: false }, false, false],
      ['POST', {}, true, true],
      ['GET', { cancelOnDisconnect: false }, true, false],
    ])('%s with %j, begun: %s, cancelled: %s', async (method, options, begun, cancelled) => {
      const events = recordEvents();
      const { origin, seen } = await start({ limitMs: LONG_MS, ...options }, ({ res }) => {
        if (begun) res.write('part');
        return never();
      });
      const { req } = begin(origin, { method });
      req.end();
      await until(() => seen.length);
      req.destroy();
      await until(() => events.length);
      expect(events).toMatchObject([{ type: 'request.disconnected', cancelled }]);
      expect(isCallerGone(seen[0].signal.reason)).toBe(cancelled);
      expect(seen[0].deadline.expired).toBe(cancelled);
      seen[0].res.end();
    });

    test('is still held to its deadline if it is not cancelled', async () => {
      const events = recordEvents();
      const { origin, seen } = await start({ limitMs: LONG_MS });
      const { req } = begin(origin, { method: 'POST' });
      await until(() => seen.length);
      req.destroy();
      await until(() => events.length);
      setLimit(seen[0], 1);
      await until(() => seen[0].signal.aborted);
      expect(isDeadlineExceeded(seen[0].signal.reason)).toBe(true);
    });

    test('is cancelled while it waits behind a pipelined one', async () => {
      const { origin, seen } = await start({ limitMs: LONG_MS });
      const { socket } = await pipelined(origin, ['/a', '/b', '/c']);
      await until(() => seen.length === 3);
      socket.destroy();
      await until(() => seen.every(({ signal }) => signal.aborted));
      expect(seen.map(({ signal }) => isCallerGone(signal.reason))).toEqual([true, true, true]);
    });

    test('is cancelled if that was before deadline() ran', async () => {
      let arrived, reason;
      const built = app().use(({ res }) => ((arrived = true), once(res, 'close')));
      built.deadline({ limitMs: LONG_MS });
      const origin = await serve(
        built.handle((visit) => `${(reason = visit.deadline.signal.reason)}`),
      );
      const { req } = begin(origin);
      await until(() => arrived);
      req.destroy();
      await until(() => reason);
      expect(isCallerGone(reason)).toBe(true);
    });
  });

  test('keeps its deadline, unaborted, in the events of a body that comes in parts', async () => {
    const options = { limitMs: LONG_MS, cancelOnDisconnect: true };
    const { origin, seen } = await start(options, ({ req, res, deadline }) => {
      req.resume().on('end', async () => {
        await sleep(20);
        res.end(`${currentDeadline() === deadline} ${deadline.signal.aborted}`);
      });
    });
    const { req, reply } = begin(origin, { method: 'POST' });
    req.write('{"a":');
    await until(() => seen.length);
    req.end('1}');
    expect((await reply).text).toBe('true false');
  });

  test('that finishes aborts nothing, and sets its background work free', async () => {
    const events = recordEvents();
    const { url } = await callee();
    let audit;
    const { origin, seen } = await start({ limitMs: 100 }, () => {
      audit = sleep(150).then(async () => [currentDeadline(), (await client.get(url)).data]);
      return 'done';
    });
    await visit(origin);
    expect(await audit).toEqual([undefined, '/']);
    expect([seen[0].signal.aborted, seen[0].deadline.expired]).toEqual([false, false]);
    expect(events).toEqual([]);
  });

  test('does not take down work that it shares through withoutDeadline', async () => {
    let refresh, pending;
    const tokens = await serve((_req, res) => (pending = res));
    const { origin, seen } = await start({ limitMs: LONG_MS }, async () => {
      return (await (refresh ??= withoutDeadline(() => client.get(tokens)))).data;
    });
    const first = visit(origin);
    await until(() => pending);
    const second = visit(origin);
    await until(() => seen.length === 2);
    await runOut(seen[0]);
    pending.end('token');
    expect([(await first).status, (await second).text]).toEqual([504, 'token']);
  });

  test('is untouched if it is an upgrade, and not for merely saying so', async () => {
    const sockets = new WebSocketServer({ noServer: true });
    const built = app().deadline({ limitMs: LONG_MS });
    const listener = built.handle(({ req, res }) => {
      setLimit({ req, res }, 50);
      if (!(req as any).upgrade) return never();
      sockets.handleUpgrade(req, req.socket, Buffer.alloc(0), (socket) => {
        setTimeout(() => socket.send(`${currentDeadline()}`), 120);
      });
    });
    const server = http.createServer(listener);
    server.on('upgrade', (req) => listener(req, new http.ServerResponse(req)));
    const socket = new WebSocket(await serve(server, 'ws'));
    expect(`${await once(socket, 'message').then(([data]) => data)}`).toBe('undefined');
    socket.terminate();

    const headers = { Connection: 'Upgrade', Upgrade: 'websocket' };
    expect((await visit(await serve(listener), { headers })).status).toBe(504);
  });

  test('expires on fake timers, and governs a handler that is not seen to end for five seconds', async () => {
    jest.useFakeTimers({ doNotFake: ['nextTick', 'setImmediate', 'queueMicrotask'] });
    try {
      let look!: () => unknown;
      const arrived = new PassThrough();
      const built = app().deadline({ limitMs: 60_000 });
      const listener = built.handle(() => {
        look = require('node:async_hooks').AsyncResource.bind(() => currentDeadline()?.expired);
        arrived.emit('request');
      });
      const reply = visit(await serve(listener));
      await once(arrived, 'request');
      jest.advanceTimersByTime(59_999);
      expect(look()).toBe(false);
      jest.advanceTimersByTime(1);
      expect((await reply).status).toBe(504);
      jest.advanceTimersByTime(4999);
      expect(look()).toBe(true);
      jest.advanceTimersByTime(1);
      expect(look()).toBeUndefined();
    } finally {
      jest.useRealTimers();
    }
  });
});
