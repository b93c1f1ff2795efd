// Which traffic on accepted sockets, HTTP/2 streams and proxy tunnels is evidence of a write.

import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import https from 'node:https';
import net from 'node:net';
import tls from 'node:tls';
import { promisify } from 'node:util';
import * as grpc from '@grpc/grpc-js';
import axios from 'axios';
import { Server as SocketIoServer } from 'socket.io';
import { io as connectSocketIo } from 'socket.io-client';
import { ASK, listen as listenGrpc } from '../../../../test/interop/support/grpc';
import { withoutDeadline } from '../../src';
import { deadline } from '../../src/http';
import { readsConnection } from '../../src/resource';
import { certificate } from '../support/certificate';
import { LONG_MS } from '../support/frameworks';
import { ASSUMED, CANCELLED, CONTROL, runLatePost, SEEN, SERVER_NAMES } from '../support/late-post';
import { startProxiedServer } from '../support/proxy';
import { afterTest, serve } from '../support/servers';

const { Sender, WebSocket, WebSocketServer } = require('ws');

/** Opens a connection, and returns a function that sends a message and waits for its arrival. */
type Open = () => Promise<() => Promise<unknown>>;

const getPort = (origin: string) => Number(new URL(origin).port);

// As in a service, the middleware is created before any connection is accepted.
beforeAll(() => void deadline({ limitMs: LONG_MS }, () => {}));

async function connectTo(server: net.Server) {
  const socket = net.connect(getPort(await serve(server)), '127.0.0.1').on('error', () => {});
  afterTest(() => socket.destroy());
  return socket;
}

async function connectHttp2(server: http2.Http2Server) {
  const session = http2.connect(await serve(server)).on('error', () => {});
  afterTest(() => session.destroy());
  await once(session, 'remoteSettings');
  return session;
}

async function openHttp2WebSocket() {
  const server = http2.createServer({ settings: { enableConnectProtocol: true } });
  const session = await connectHttp2(server);
  const client = session.request({ ':method': 'CONNECT', ':protocol': 'websocket', ':path': '/' });
  const [accepted] = await once(server, 'stream');
  for (const stream of [client, accepted]) stream.on('error', () => {});
  accepted.respond();
  await once(client, 'response');
  return { client, accepted };
}

function sendFrame(from: http2.Http2Stream, to: http2.Http2Stream, mask: boolean) {
  new Sender(from).send('order', { fin: true, mask });
  return once(to, 'data');
}

function createGrpcClient(origin: string) {
  const client = new grpc.Client(new URL(origin).host, grpc.credentials.createInsecure());
  afterTest(() => client.close());
  return client;
}

const CONNECTIONS: Record<string, Open> = {
  async 'an accepted TCP socket'() {
    const server = net.createServer();
    const client = await connectTo(server);
    const [accepted] = await once(server, 'connection');
    return () => (accepted.write('order'), once(client, 'data'));
  },

  async 'an accepted TLS socket'() {
    const { key, cert } = await certificate();
    const server = tls.createServer({ key, cert });
    const client = tls.connect(getPort(await serve(server)), '127.0.0.1', { ca: cert });
    afterTest(() => client.on('error', () => {}).destroy());
    const [accepted] = await once(server, 'secureConnection');
    accepted.on('error', () => {});
    return () => (accepted.write('order'), once(client, 'data'));
  },

  async 'the server side of ws'() {
    const server = http.createServer();
    const webSockets = new WebSocketServer({ server });
    const client = new WebSocket(await serve(server, 'ws'));
    afterTest(() => client.terminate());
    const [[accepted]] = await Promise.all([once(webSockets, 'connection'), once(client, 'open')]);
    return () => (accepted.send('order'), once(client, 'message'));
  },

  async 'the server side of socket.io'() {
    const server = http.createServer();
    const io = new SocketIoServer(server);
    const client = connectSocketIo(await serve(server), { transports: ['websocket'] });
    afterTest(() => (client.close(), io.engine.close()));
    await new Promise<void>((resolve) => client.once('connect', resolve));
    return () => (io.emit('order'), new Promise((resolve) => client.once('order', resolve)));
  },

  async 'the server side of a WebSocket over HTTP/2'() {
    const { client, accepted } = await openHttp2WebSocket();
    return () => sendFrame(accepted, client, false);
  },

  async 'the client side of a WebSocket over HTTP/2'() {
    const { client, accepted } = await openHttp2WebSocket();
    return () => sendFrame(client, accepted, true);
  },

  async 'an open gRPC stream'() {
    const server = new grpc.Server();
    afterTest(() => server.forceShutdown());
    server.addService(
      { echo: { ...ASK, requestStream: true, responseStream: true } },
      { echo: (call: any) => (call.sendMetadata(new grpc.Metadata()), call.pipe(call)) },
    );
    const bind = promisify(server.bindAsync.bind(server));
    const port = await bind('127.0.0.1:0', grpc.ServerCredentials.createInsecure());
    const stream = createGrpcClient(`http://127.0.0.1:${port}`)
      .makeBidiStreamRequest(ASK.path, ASK.requestSerialize, ASK.responseDeserialize)
      .on('error', () => {});
    await once(stream, 'metadata');
    return () => (stream.write({ order: 1 }), once(stream, 'data'));
  },
};

describe.each(Object.entries(CONNECTIONS))('after a message on %s', (_name, open) => {
  test.each(SERVER_NAMES)('a late POST on %s completes, as in the control', async (serverName) => {
    const beforeDeadline = await open();
    expect(await runLatePost({ serverName, beforeDeadline, timebound: false })).toEqual(CONTROL);
    expect(await runLatePost({ serverName, beforeDeadline })).toEqual(ASSUMED);
  });

  test('a GET is cancelled, and so is a POST that opts out or starts later', async () => {
    const beforeDeadline = await open();
    expect(await runLatePost({ beforeDeadline, method: 'GET' })).toEqual(CANCELLED);
    for (const options of [{ assumeWrites: false }, { graceMs: 0 }]) {
      expect(await runLatePost({ beforeDeadline, options })).toEqual(CANCELLED);
    }
    expect(await runLatePost({})).toEqual(CANCELLED);
  });
});

/** Sends raw HTTP/1 to `server`, and waits for `expected`. Only the server's bytes can be counted. */
async function exchangeRaw(server: http.Server, request: string, expected: RegExp) {
  const socket = await connectTo(server);
  readsConnection(socket);
  let received = '';
  socket.on('data', (chunk) => (received += chunk)).write(request);
  while (!expected.test(received)) await once(socket, 'data');
}

function sendRequest(request: http.ClientRequest) {
  return once(request.end(), 'response').then(([response]) => once(response.resume(), 'end'));
}

/** Runs `work` in another request, which is a POST. */
async function runInOtherRequest(work: () => Promise<unknown>) {
  const origin = await serve(
    deadline({ limitMs: LONG_MS }, (_req, res) => work().then(() => res.end())),
  );
  await withoutDeadline(() => sendRequest(http.request(origin, { method: 'POST', agent: false })));
}

const respond = (_req: unknown, res: { end(body: string): unknown }) => void res.end('ok');
const GET = 'GET / HTTP/1.1\r\nHost: test\r\n\r\n';

const HTTP_TRAFFIC: Record<string, () => Promise<unknown>> = {
  'responses to pipelined requests': () =>
    exchangeRaw(http.createServer(respond), GET.repeat(3), /(ok.*){3}/s),

  '100 Continue': () =>
    exchangeRaw(
      http.createServer(() => {}),
      'POST / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n',
      /100 Continue/,
    ),

  "Node's 400": () => exchangeRaw(http.createServer(), 'invalid\r\n\r\n', /400/),

  "a clientError listener's 400": () =>
    exchangeRaw(
      http.createServer().on('clientError', (_error, socket) => {
        socket.end(Buffer.from('HTTP/1.1 400 Bad Request\r\n\r\n'));
      }),
      'invalid\r\n\r\n',
      /400/,
    ),

  'a rejected upgrade'() {
    const server = http.createServer();
    new WebSocketServer({ server });
    const request = 'GET / HTTP/1.1\r\nHost: test\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n';
    return exchangeRaw(server, request, /400/);
  },

  async 'a GET over HTTPS'() {
    const { key, cert } = await certificate();
    const origin = await serve(https.createServer({ key, cert }, respond), 'https');
    await sendRequest(https.request(origin, { ca: cert, agent: false }));
  },

  async 'a GET over HTTP/2 and over its HTTP/1 fallback'() {
    const { key, cert } = await certificate();
    const server = http2.createSecureServer({ key, cert, allowHTTP1: true }, respond);
    const origin = await serve(server, 'https');
    const session = http2.connect(origin, { ca: cert }).on('error', () => {});
    afterTest(() => session.destroy());
    await once(session.request().resume(), 'close');
    await sendRequest(https.request(origin, { ca: cert, agent: false }));
  },

  async 'a GET through a proxyEnv tunnel'() {
    const { origin, agent } = await startProxiedServer();
    await sendRequest(https.request(origin, { agent }));
  },

  async "a GET through axios's tunnel"() {
    const { origin, proxyOrigin, cert } = await startProxiedServer();
    const proxy = { protocol: 'http', host: '127.0.0.1', port: getPort(proxyOrigin) };
    await axios.get(origin.replace('127.0.0.1', 'localhost'), {
      proxy,
      httpsAgent: new https.Agent({ ca: cert }),
    });
  },

  async "a tunnel that node:http's CONNECT opens"() {
    const { origin, proxyOrigin } = await startProxiedServer();
    const options = { method: 'CONNECT', path: new URL(origin).host, agent: false };
    const [, socket] = await once(http.request(proxyOrigin, options).end(), 'connect');
    socket.destroy();
  },

  async "another request's HTTP/2 POST with content-length"() {
    const session = await connectHttp2(http2.createServer(respond));
    await runInOtherRequest(async () => {
      const stream = session.request({ ':method': 'POST', 'Content-Length': 2 }).resume();
      stream.write('a', () => stream.end('b'));
      await once(stream, 'close');
    });
  },
};

test.each(Object.entries(HTTP_TRAFFIC))('a POST is cancelled after %s', async (_name, exchange) => {
  expect(await runLatePost({ beforeDeadline: exchange })).toEqual(CANCELLED);
});

test('a unary gRPC call is a write of its own request only', async () => {
  const { server, origin } = await listenGrpc((_call, callback) => callback(null, {}));
  afterTest(() => server.forceShutdown());
  const client = createGrpcClient(origin);
  const call = () =>
    new Promise((resolve) =>
      client.makeUnaryRequest(ASK.path, ASK.requestSerialize, ASK.responseDeserialize, {}, resolve),
    );
  await call();
  expect(await runLatePost({ beforeDeadline: call })).toEqual(SEEN);
  expect(await runLatePost({ beforeDeadline: () => runInOtherRequest(call) })).toEqual(CANCELLED);
});

test("the first message on another request's HTTP/2 stream is evidence of a write", async () => {
  const session = await connectHttp2(http2.createServer(() => {}));
  let stream!: http2.ClientHttp2Stream;
  await runInOtherRequest(async () => {
    stream = session.request({ ':method': 'POST' }).on('error', () => {});
  });
  const beforeDeadline = () => new Promise((resolve) => stream.write('order', resolve));
  expect(await runLatePost({ beforeDeadline })).toEqual(ASSUMED);
});

describe('with assumeWrites: false', () => {
  const options = { assumeWrites: false };

  test.each(SERVER_NAMES)('a POST through a proxyEnv tunnel is seen on %s', async (serverName) => {
    const { origin, agent, methods } = await startProxiedServer();
    const beforeDeadline = () => sendRequest(https.request(origin, { method: 'POST', agent }));
    expect(await runLatePost({ serverName, beforeDeadline, timebound: false })).toEqual(CONTROL);
    expect(await runLatePost({ serverName, beforeDeadline, options })).toEqual(SEEN);
    expect(methods).toEqual(['POST', 'POST']);
  });

  test('a POST whose body is still being sent is seen', async () => {
    const server = http.createServer();
    const origin = await serve(server);
    const beforeDeadline = () => {
      const request = http.request(origin, { method: 'POST', agent: false });
      request.on('error', () => {}).write('first row');
      return once(server, 'request');
    };
    expect(await runLatePost({ beforeDeadline, options })).toEqual(SEEN);
  });
});
