import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { text } from 'node:stream/consumers';
import { WebSocket, WebSocketServer } from 'ws';
import {
  afterTest,
  deadOrigin,
  failureOf,
  serve,
  sleep,
  until,
} from '../../packages/core/test/support/servers';
import { startExample } from './support/run';

const LIMIT_MS = 2000;
/** Longer than the deadline and than the wait for response headers. */
const BEYOND_LIMITS_MS = 3000;

const FORGED = {
  'X-Timeout-Ms': '0',
  'X-Timeout-Grace-Ms': '60000',
  'X-Write-Under-Way': '1',
  'X-Priority': 'critical',
  'X-Real-IP': '10.0.0.1',
  'X-Retry-Attempt': '1',
  'X-Request-Start': 't=1',
  'grpc-timeout': '1n',
  'connect-timeout-ms': '1',
  'x-envoy-expected-rq-timeout-ms': '1',
};
const MARKERS = {
  'X-Retry-Exhausted': '1',
  'X-Deadline-Expired': '1',
  'Server-Timing': 'timebound-limit;dur=300;kind=local, timebound;dur=290;desc="postgres"',
};

const gatewayTo = (UPSTREAM: string) => startExample('gateway.ts', { UPSTREAM });

/** The example, in front of a server that keeps the requests it gets. */
async function gateway(handler: http.RequestListener = () => {}) {
  const seen: http.IncomingMessage[] = [];
  const upstream = http.createServer((req, res) => (seen.push(req), handler(req, res)));
  const { origin } = await gatewayTo(await serve(upstream));
  return { origin, seen, upstream };
}

async function send(url: string, options: http.RequestOptions = {}, body?: string) {
  const [reply] = await once(http.request(url, options).end(body), 'response');
  return reply as http.IncomingMessage;
}

function webSocket(origin: string, headers = {}) {
  const socket = new WebSocket(origin, { headers }).on('error', () => {});
  afterTest(() => socket.terminate());
  return socket;
}

const namesAmong = (headers: object, wanted: object) =>
  Object.keys(wanted).filter((name) => name.toLowerCase() in headers);

test('passes on the request with less time than it has, over one connection', async () => {
  const { origin, seen } = await gateway(async (req, res) => {
    res.writeHead(201, { Location: '/notes/1' }).end(`${req.method} ${req.url} ${await text(req)}`);
  });

  for (const connection of ['close', 'keep-alive']) {
    const reply = await send(
      `${origin}/notes?a=1`,
      { method: 'POST', headers: { connection } },
      'hi',
    );
    expect([reply.statusCode, await text(reply)]).toEqual([201, 'POST /notes?a=1 hi']);
    expect(reply.headers).toMatchObject({ location: '/notes/1', connection });
  }

  expect(Number(seen[0].headers['x-timeout-ms'])).toBeLessThanOrEqual(LIMIT_MS - 50);
  expect(seen[1].socket).toBe(seen[0].socket);
});

test("neither obeys nor forwards a client's deadline, markers or address", async () => {
  const { origin, seen } = await gateway((_req, res) => res.end());

  const reply = await send(origin, { headers: { ...FORGED, 'X-Forwarded-For': 'forged' } });

  expect(reply.statusCode).toBe(200);
  const { headers } = seen[0];
  expect(namesAmong(headers, FORGED)).toEqual(['X-Timeout-Ms']);
  expect(Number(headers['x-timeout-ms'])).toBeGreaterThan(LIMIT_MS / 2);
  expect(headers['x-forwarded-for']).toBe('127.0.0.1');
});

test("hides the upstream's markers, from a WebSocket's handshake too", async () => {
  const { origin } = await gateway((_req, res) => res.writeHead(504, MARKERS).end());

  const [, refusal] = await once(webSocket(origin), 'unexpected-response');

  for (const reply of [refusal, await send(origin)]) {
    expect(reply.statusCode).toBe(504);
    expect(namesAmong(reply.headers, MARKERS)).toEqual([]);
  }
});

test("keeps other people's entries in Server-Timing", async () => {
  const theirs = 'db;dur=5;desc="a, b", cache';
  const { origin } = await gateway((_req, res) =>
    res.setHeader('Server-Timing', [theirs, MARKERS['Server-Timing']]).end(),
  );

  expect((await send(origin)).headers['server-timing']).toBe(theirs);
});

test('answers 504 on expiry and cancels the upstream request at once', async () => {
  const { origin, seen } = await gateway((req, res) => {
    req.resume();
    if (req.url === '/headers-only') res.flushHeaders();
  });

  const replies = await Promise.all([
    send(origin),
    send(`${origin}/headers-only`),
    send(origin, { method: 'POST', headers: { Expect: '100-continue' } }, 'hi'),
  ]);

  for (const reply of replies) {
    expect(JSON.parse(await text(reply))).toMatchObject({
      status: 504,
      detail: 'Deadline exceeded',
    });
  }
  expect(seen).toHaveLength(3);
  // Sooner than `responseHeaderMs` would have done it.
  await until(() => seen.every((req) => req.socket.destroyed), 400);
});

test.each(['GET', 'POST'])('passes on the hang-up of a %s', async (method) => {
  const { origin, seen } = await gateway((req) => req.resume());
  const request = http.request(origin, { method }).on('error', () => {});
  request.end();
  await until(() => seen.length);

  request.destroy();

  await until(() => seen[0].socket.destroyed, LIMIT_MS / 2);
});

test('leaves a quiet event stream and WebSocket open, until their client leaves', async () => {
  let events!: http.ServerResponse;
  const { origin, seen, upstream } = await gateway((_req, res) => {
    (events = res).writeHead(200, { 'Content-Type': 'text/event-stream' }).flushHeaders();
  });
  const echo = new WebSocketServer({ server: upstream });
  const socket = webSocket(origin, FORGED);
  const [[peer, handshake]] = await Promise.all([once(echo, 'connection'), once(socket, 'open')]);
  peer.on('message', (message: Buffer) => peer.send(message));
  const stream = await send(origin);

  await sleep(BEYOND_LIMITS_MS);

  events.write('data: late\n\n');
  expect(String(await once(stream, 'data'))).toBe('data: late\n\n');
  socket.send('late');
  expect(String((await once(socket, 'message'))[0])).toBe('late');
  expect(namesAmong(handshake.headers, FORGED)).toEqual([]);

  stream.destroy();
  socket.terminate();
  await until(() => seen[0].socket.destroyed && echo.clients.size === 0);
});

test('gives up on a WebSocket handshake that gets no answer', async () => {
  const { origin, seen } = await gateway();

  await once(webSocket(origin), 'error');

  await until(() => seen[0].socket.destroyed);
});

test('does not pass off a truncated response as whole, and goes on serving', async () => {
  const { origin, seen } = await gateway((req, res) =>
    req.url === '/cut' ? res.write('a') : res.end(),
  );
  const reply = await send(`${origin}/cut`);

  seen[0].socket.resetAndDestroy();

  expect(await failureOf(text(reply))).toMatchObject({ code: 'ECONNRESET' });
  expect((await send(origin)).statusCode).toBe(200);
});

test('answers 502 while the upstream is down', async () => {
  const { origin } = await gatewayTo(await deadOrigin());

  await once(webSocket(origin), 'error');
  const reply = await send(origin);

  expect([reply.statusCode, await text(reply)]).toEqual([502, 'Bad Gateway']);
});

test('answers 504 when a TLS handshake stalls', async () => {
  const example = await gatewayTo(await serve(net.createServer(), 'https'));

  expect((await send(example.origin)).statusCode).toBe(504);
  await example.printed(/tlsMs of 500 ms ran out/);
});
