// A public gateway. It starts each request's deadline, passes on what is left, and limits every step
// on both sides. Event streams and WebSockets pass through for as long as they last, and so does any
// response that has begun: give deadline() a `streamLimitMs` to cap responses.
//
// It passes on the client's address, so the services behind it need `trustHeader: true`.
//
// Outside the clone, install timebound as its README says, copy this file to examples/, and run:
//
//   npm pkg set type=module
//   npm install express httpxy
//
// Start it in front of any HTTP service:
//
//   UPSTREAM=http://127.0.0.1:8080 node examples/gateway.ts
//
//   curl localhost:3000/   # the upstream's reply; 504 after two seconds, or 502 if it is down

import type { IncomingMessage } from 'node:http';
import type { AddressInfo, Socket } from 'node:net';
import { addAbortSignal } from 'node:stream';
import express, { type NextFunction, type Request, type Response } from 'express';
import { ProxyServer } from 'httpxy';
import { ConnectionTimeoutError, createAgents, createServer, deadlineHeaders } from 'timebound';
import { deadline } from 'timebound/express';

const LIMIT_MS = 2000;

/**
 * What our services believe about time, retries, priority and the client's address. Only we may say
 * it. Behind a load balancer that sets `X-Forwarded-*` itself, let those through.
 */
const NOT_FROM_CLIENTS =
  /^(x-timeout-(grace-)?ms|x-write-under-way|x-priority|x-retry-attempt|x-request-start|grpc-timeout|connect-timeout-ms|x-envoy-.*|x-forwarded-.*|forwarded|x-real-ip)$/;

/** The markers, and what describes the upstream's connection and not the client's. */
const NOT_FOR_CLIENTS = /^(x-retry-exhausted|x-deadline-expired|connection|keep-alive)$/;

/** The entries of `Server-Timing` that name our services. */
const OUR_TIMING = /^\s*timebound(-limit)?;/;

function strip({ headers }: IncomingMessage, names: RegExp): void {
  for (const name in headers) if (names.test(name)) Reflect.deleteProperty(headers, name);
}

function stripReply(reply: IncomingMessage): void {
  strip(reply, NOT_FOR_CLIENTS);
  const timings = String(reply.headers['server-timing'] ?? '').split(',');
  const others = timings.filter((entry) => !OUR_TIMING.test(entry)).join(',');
  if (others) reply.headers['server-timing'] = others;
  else delete reply.headers['server-timing'];
}

const target = new URL(process.env.UPSTREAM ?? 'http://127.0.0.1:8080');
const { httpAgent, httpsAgent } = createAgents({
  connectMs: 500,
  tlsMs: 500,
  responseHeaderMs: LIMIT_MS + 500, // A backstop, and the limit on a WebSocket's handshake.
  idleMs: 50_000, // Below the upstream's idle limit.
  maxIdlePerHost: 64,
});
const agent = target.protocol === 'https:' ? httpsAgent : httpAgent;
const proxy = new ProxyServer<Request, Response>({
  target,
  agent,
  changeOrigin: true,
  xfwd: true,
});

// httpxy cancels the upstream request when the client hangs up. This cancels it on expiry.
proxy.on('proxyReq', (upstream, req) => addAbortSignal(req.deadline.signal, upstream));
proxy.on('proxyReqWs', (upstream) => upstream.once('response', stripReply));
proxy.on('proxyRes', (reply, _req, res) => {
  stripReply(reply);
  // Sending the headers lifts the deadline, which a stream's first event may come too late to do.
  const isEventStream = /^text\/event-stream/i.test(reply.headers['content-type'] ?? '');
  if (isEventStream) res.once('pipe', () => res.flushHeaders());
});

const app = express().disable('x-powered-by');
app.use(deadline({ limitMs: LIMIT_MS, trustHeader: false }));
app.use(async (req, res) => {
  strip(req, NOT_FROM_CLIENTS);
  delete req.headers.expect; // Node has answered it, and httpxy would not emit 'proxyReq'.
  await proxy.web(req, res, { headers: { ...deadlineHeaders(), connection: 'keep-alive' } });
});
app.use((error: Error, _req: Request, res: Response, _next: NextFunction) => {
  if (res.headersSent) return;
  console.error(`The upstream failed: ${String(error)}`);
  res.sendStatus(error instanceof ConnectionTimeoutError ? 504 : 502);
});

const server = createServer(app, {
  readHeaderMs: 5000,
  readMs: 15_000,
  writeMs: 30_000,
  idleMs: 65_000, // Above the idle limit of any load balancer in front.
});
server.on('upgrade', (req: Request, socket: Socket, head) => {
  strip(req, NOT_FROM_CLIENTS);
  proxy.ws(req, socket, {}, head).catch(() => socket.destroy());
});
server.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', () => {
  console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
