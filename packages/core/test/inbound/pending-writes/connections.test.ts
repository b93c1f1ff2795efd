// What the client receives, and what becomes of its connection, while a write is pending.

import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import https from 'node:https';
import net from 'node:net';
import { duplexPair } from 'node:stream';
import { isDeadlineExceeded, markWrite } from '../../../src';
import { deadline } from '../../../src/http';
import { certificate } from '../../support/certificate';
import { LONG_MS, runOut } from '../../support/frameworks';
import { afterTest, never, serve, sleep, until } from '../../support/servers';
import { begin, pipelined, visit } from '../../support/visitors';
import { type Exchange, HOSTS, HTTP2_HOSTS, sendPost } from './programs';

const POST = { method: 'POST' };

const expireWriting = (exchange: Exchange) => (markWrite(), runOut(exchange));

const readBody = (req) =>
  req.toArray().then(
    (chunks) => Buffer.concat(chunks).length,
    (error) => (isDeadlineExceeded(error) ? 'deadline error' : error),
  );

describe.each(HOSTS)('on $name', ({ start }) => {
  test.each(['setHeader', 'writeHead'])(
    'the 504 keeps the CORS headers from %s',
    async (method) => {
      const headers = { 'Access-Control-Allow-Origin': '*', 'Set-Cookie': 'a=1', Vary: ['A', 'B'] };
      const origin = await start({
        options: { onTimeout: () => ({ headers: { 'Retry-After': 1 } }) },
        handler(exchange) {
          const { res, reply } = exchange;
          if (method === 'writeHead') res.writeHead(201, headers);
          else if (reply) reply.headers(headers);
          else res.setHeaders(new Map(Object.entries(headers)));
          return expireWriting(exchange).then(never);
        },
      });
      const response = await visit(origin, POST);
      expect([response.status, JSON.parse(response.text).status]).toEqual([504, 504]);
      expect(response.headers).not.toHaveProperty('set-cookie');
      expect(response.headers).toMatchObject({
        'access-control-allow-origin': '*',
        'cache-control': 'no-store, no-transform',
        connection: 'close',
        'retry-after': '1',
        vary: 'A, B',
      });
    },
  );

  test.each([
    ['whole, if the client finishes it', true, 300_001],
    ['as an error, if not', false, 'deadline error'],
  ])('an upload is read %s', async (_name, finishes, expected) => {
    let outcome;
    const origin = await start({
      options: { graceMs: LONG_MS },
      async handler(exchange) {
        await expireWriting(exchange);
        outcome = await readBody(exchange.req);
        return 'stored';
      },
    });
    const socket = net.connect({
      port: Number(new URL(origin).port),
      host: '127.0.0.1',
      allowHalfOpen: true,
    });
    afterTest(() => socket.destroy());
    socket.write('POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 300001\r\n\r\nx');
    expect(String(await once(socket, 'data'))).toMatch(/^HTTP\/1.1 504/);
    socket.end(Buffer.alloc(finishes ? 300_000 : 10));
    await until(() => outcome);
    expect(outcome).toBe(expected);
  });

  test('an abandoned upload is not noticed until it is read', async () => {
    let outcome;
    const origin = await start({
      async handler(exchange) {
        const { req } = exchange;
        const { socket, signal } = req;
        await expireWriting(exchange);
        await until(() => socket.closed);
        outcome = [signal.aborted, req.destroyed, await readBody(req)];
        return 'failed';
      },
    });
    const { req, reply } = begin(origin, POST);
    req.write('part');
    await reply.then(() => req.destroy());
    await until(() => outcome);
    expect(outcome).toEqual([false, false, 'deadline error']);
  });

  test.each(['response', 'socket'])(
    "a handler that destroys its %s gets 'close'",
    async (target) => {
      let isClosed;
      const origin = await start({
        async handler(exchange) {
          const { req, res } = exchange;
          await expireWriting(exchange);
          (target === 'socket' ? req.socket : res).destroy(new Error('The handler failed'));
          isClosed = await once(res, 'close');
          return never();
        },
      });
      expect(await visit(origin, POST)).toMatchObject({ status: 504, complete: true });
      await until(() => isClosed);
    },
  );

  test('a write whose client has left sees its own status after the deadline', async () => {
    let status, isStarted;
    const origin = await start({
      async handler(exchange) {
        const { res } = exchange;
        markWrite();
        await once((isStarted = res), 'close');
        await expireWriting(exchange);
        res.statusCode = 201;
        status = [res.statusCode, res.headersSent];
        return 'created';
      },
    });
    const { req } = begin(origin, POST);
    await until(() => isStarted);
    req.destroy();
    await until(() => status);
    expect(status).toEqual([201, false]);
  });

  describe('pipelined requests', () => {
    async function sendPipelined(paths: string[], graceMs = LONG_MS) {
      const canFinish = Promise.withResolvers();
      const finished: string[] = [];
      let startedCount = 0;
      const origin = await start({
        options: { graceMs },
        async handler(exchange) {
          const { req, res } = exchange;
          startedCount++;
          await until(() => startedCount === paths.length);
          if (req.url === '/read') return 'read';
          if (req.url === '/slow') return canFinish.promise.then(() => 'slow');
          for (const event of ['finish', 'close']) {
            res.on(event, () => finished.push(`${event} ${res.statusCode}`));
          }
          if (req.url === '/later') await sleep(20);
          await expireWriting(exchange);
          if (req.url === '/later') await canFinish.promise;
          if (req.url === '/write') await canFinish.promise;
          if (req.url === '/hang') await never();
          res.writeHead(201).end('created');
        },
      });
      const client = await pipelined(origin, paths);
      return { ...client, finished, finishHandlers: canFinish.resolve };
    }

    test('do not wait for a pending write, which ends as usual', async () => {
      const client = await sendPipelined(['/write', '/read', '/write', '/read']);
      await until(() => client.statuses().length === 4);
      expect([client.statuses(), client.finished]).toEqual([[504, 200, 504, 200], []]);
      client.socket.destroy();
      await sleep(10);
      client.finishHandlers();
      await until(() => client.finished.length === 4);
      expect(client.finished.sort()).toEqual([
        'close 201',
        'close 201',
        'finish 201',
        'finish 201',
      ]);
    });

    test('all get their 504, if a later one times out first', async () => {
      const client = await sendPipelined(['/later', '/write']);
      await until(() => client.statuses().length === 2);
      expect(client.statuses()).toEqual([504, 504]);
    });

    test.each([
      ['ends', '/quick', 201],
      ['is cancelled', '/hang', 504],
    ])('keep their order if a write %s before its turn', async (_name, path, status) => {
      const client = await sendPipelined(['/slow', path, '/read'], status === 504 ? 50 : LONG_MS);
      await until(() => client.finished.length === 2);
      expect([client.statuses(), client.finished]).toEqual([
        [],
        [`finish ${status}`, `close ${status}`],
      ]);
      client.finishHandlers();
      await until(() => client.statuses().length === 3);
      expect([client.statuses(), client.finished.length]).toEqual([[200, 504, 200], 2]);
    });
  });
});

describe.each(HTTP2_HOSTS)('on $name over HTTP/2', ({ start }) => {
  async function open(handler, options = {}, method = 'POST') {
    const session = http2.connect(await start({ isHttp2: true, handler, options }));
    afterTest(() => session.destroy());
    return { session, stream: session.request({ ':method': method }).on('error', () => {}) };
  }

  test.each([
    ['whole, if the client finishes it', 'end', 300_001],
    ['as an error, if the client resets the stream', 'close', 'deadline error'],
    ['as an error, if the client stalls', 'resume', 'deadline error'],
  ])('an upload is read %s', async (_name, action, expected) => {
    let outcome;
    async function handler(exchange) {
      await expireWriting(exchange);
      outcome = await readBody(exchange.req);
      return 'stored';
    }
    const { stream } = await open(handler, { graceMs: action === 'resume' ? 100 : LONG_MS });
    stream.write('x');
    expect((await once(stream, 'response'))[0][':status']).toBe(504);
    if (action === 'end') stream.end(Buffer.alloc(300_000));
    else if (action === 'close') stream.destroy();
    await until(() => outcome);
    expect(outcome).toBe(expected);
  });

  test.each([
    ['its session has closed', 'POST', ({ session }) => session.destroy()],
    ['its upload is unfinished', 'POST', () => {}],
    ['it is a HEAD request', 'HEAD', () => {}],
  ])("the handler's response finishes though %s", async (_name, method, afterResponse) => {
    const hasResponse = Promise.withResolvers();
    let outcome;
    async function handler(exchange) {
      const { req, res } = exchange;
      await Promise.all([expireWriting(exchange), hasResponse.promise]);
      const address = req.socket.remoteAddress;
      res.on('finish', () => (outcome = [res.statusCode, address]));
      res.writeHead(201).end('created');
    }
    const client = await open(handler, { graceMs: LONG_MS }, method);
    expect((await once(client.stream.resume(), 'response'))[0][':status']).toBe(504);
    afterResponse(client);
    await sleep(10).then(hasResponse.resolve);
    await until(() => outcome);
    expect(outcome).toEqual([201, '127.0.0.1']);
  });

  test('the stream is reset if its head has been sent, and the handler continues', async () => {
    let status;
    const { stream } = await open(async (exchange) => {
      const { res } = exchange;
      await expireWriting({ ...exchange, res: res.writeHead(201) });
      res.end('created', () => (status = res.statusCode));
    });
    await expect(stream.end().toArray()).rejects.toMatchObject({ code: 'ERR_HTTP2_STREAM_ERROR' });
    await until(() => status);
    expect(status).toBe(201);
  });

  test("'finish' reports 504 at the end of the grace period", async () => {
    let status;
    const origin = await start({
      isHttp2: true,
      options: { graceMs: 50 },
      handler(exchange) {
        exchange.res.on('finish', () => (status = exchange.res.statusCode));
        return expireWriting(exchange).then(never);
      },
    });
    expect(await sendPost(origin, { isHttp2: true })).toBe(504);
    await until(() => status);
    expect(status).toBe(504);
  });
});

describe.each([
  ['HTTPS', (options, listener) => https.createServer(options, listener)],
  ['HTTP/2', (options, listener) => http2.createSecureServer(options, listener)],
])('after the client has closed its %s connection', (protocol, createServer) => {
  test('the socket still describes it, and the body is whole', async () => {
    const { key, cert } = await certificate();
    const byteCount = protocol === 'HTTPS' ? 200_000 : 1000;
    const isClosed = Promise.withResolvers();
    let fields;
    const listener = deadline({ limitMs: LONG_MS }, async (req, res) => {
      await isSent.promise;
      await Promise.all([expireWriting({ req, res }), isClosed.promise]);
      const socket = req.socket.setNoDelay() as any;
      const { encrypted, remoteAddress } = socket;
      fields = [encrypted, remoteAddress, socket.getPeerCertificate(), await readBody(req)];
      res.end();
    });
    const origin = await serve(createServer({ key, cert }, listener), 'https');
    const options = { ca: cert, servername: 'localhost' };
    const isSent = Promise.withResolvers();
    const session = protocol === 'HTTPS' ? undefined : http2.connect(origin, options);
    const request: any =
      session?.request({ ':method': 'POST' }).resume() ??
      https.request(origin, { ...POST, ...options });
    request.on('error', () => {}).end(Buffer.alloc(byteCount), isSent.resolve);
    (await once(request, 'response'))[0].resume?.();
    await (session ? once((session.close(), session), 'close') : once(request, 'close'));
    await sleep(20).then(isClosed.resolve);
    await until(() => fields);
    expect(fields).toEqual([true, '127.0.0.1', {}, byteCount]);
  });
});

test('the connection of an upload that has stalled is closed before the grace period ends', async () => {
  const listener = deadline({ limitMs: LONG_MS, graceMs: LONG_MS }, (req, res) =>
    expireWriting({ req, res }).then(never),
  );
  const socket = net.connect(Number(new URL(await serve(listener)).port), '127.0.0.1');
  socket.resume().write('POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na');
  await until(() => socket.closed);
  expect(socket.bytesRead).toBeGreaterThan(0);
});

test('a request behind an upload that has had its 504 is not dispatched', async () => {
  const paths: string[] = [];
  let byteCount;
  const listener = deadline({ limitMs: LONG_MS }, async (req, res) => {
    paths.push(req.url!);
    await expireWriting({ req, res });
    byteCount = await readBody(req);
  });
  const socket = net.connect(Number(new URL(await serve(listener)).port), '127.0.0.1');
  const createHead = (path) => `POST ${path} HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n`;
  socket.on('error', () => {}).write(`${createHead('/first')}a`);
  await once(socket, 'data');
  socket.write(`b${createHead('/second')}ab`);
  await until(() => socket.closed && byteCount);
  expect([paths, byteCount]).toEqual([['/first'], 2]);
});

test('a connection that is a plain Duplex survives an unfinished upload', async () => {
  const [client, connection] = duplexPair();
  let isClosed;
  const listener = deadline({ limitMs: LONG_MS }, async (req, res) => {
    await expireWriting({ req, res });
    res.on('close', () => (isClosed = true)).end();
  });
  http.createServer(listener).emit('connection', connection);
  afterTest(() => connection.destroy());
  client.write('POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na');
  expect(String(await once(client, 'data'))).toMatch(/^HTTP\/1.1 504/);
  await until(() => isClosed && connection.writableEnded);
});

test('a corked socket does not delay the 504', async () => {
  const listener = deadline({ limitMs: LONG_MS }, (req, res) => {
    req.socket.cork();
    res.cork();
    return expireWriting({ req, res }).then(never);
  });
  expect((await visit(await serve(listener), POST)).status).toBe(504);
});
