import http from 'node:http';
import https from 'node:https';
import { checkOptions, checkValue, FUNCTION, LIMIT, OBJECT, type Rules } from '../support/options';
import { drainOnClose } from './drain';
import { limitIdling } from './idle-limit';
import { checkIntervalMs, toNodeTimeout, toNonZeroTimeout } from './node-timers';
import { OpenSockets } from './open-sockets';
import { limitWrites } from './write-limit';

/** The options of {@link createServer}. `Infinity` turns a limit off. */
export interface ServerOptions {
  /**
   * The limit on receiving a request's headers, after which the client gets a 408. A TLS handshake
   * gets as long again. A lower `readMs` takes its place.
   *
   * @default 5000
   */
  readHeaderMs?: number;
  /**
   * The limit on receiving a whole request, headers and body, after which the client gets a 408.
   * Raise it for large uploads.
   *
   * @default 15000
   */
  readMs?: number;
  /**
   * How long a client may take none of the bytes that are waiting for it before its connection is
   * closed. It does not limit a response's length, a quiet event stream or an upgraded connection.
   *
   * @default 30000
   */
  writeMs?: number;
  /**
   * How long a kept-alive connection may wait for its next request. Keep it above the idle limit
   * of the load balancer in front, which is commonly 60 s.
   *
   * @default 65000
   */
  idleMs?: number;
  /**
   * The options of `https.createServer`, such as `key` and `cert`. They make the server HTTPS.
   *
   * @default undefined
   */
  tls?: https.ServerOptions;
}

/** Any request listener. Koa's returns a promise, which Node ignores. */
type App = (...args: Parameters<http.RequestListener>) => unknown;

const DEFAULTS = { readHeaderMs: 5000, readMs: 15_000, writeMs: 30_000, idleMs: 65_000 };

const RULES: Rules<ServerOptions> = {
  readHeaderMs: LIMIT,
  readMs: LIMIT,
  writeMs: LIMIT,
  idleMs: LIMIT,
  tls: OBJECT,
};

/**
 * Creates a Node HTTPS server on which no slow or silent client can hold a connection.
 *
 * @example
 * createServer(app, { tls: { key, cert } }).listen(8443);
 */
export function createServer(
  app: App,
  options: ServerOptions & { tls: https.ServerOptions },
): https.Server;
/**
 * Creates a Node server on which no slow or silent client can hold a connection.
 *
 * @param app A request listener: an Express app, or Koa's `app.callback()`.
 * @example
 * createServer(app, { readMs: 60_000 }).listen(8080);
 */
export function createServer(app: App, options?: ServerOptions): http.Server;
export function createServer(app: App, options?: ServerOptions): http.Server {
  checkValue('createServer()', 'app', app, FUNCTION);
  const settings = { ...DEFAULTS, ...checkOptions('createServer()', options, RULES) };
  const { readMs, writeMs, idleMs, tls } = settings;
  const readHeaderMs = Math.min(settings.readHeaderMs, readMs);

  const readLimits: http.ServerOptions = {
    headersTimeout: toNodeTimeout(readHeaderMs),
    requestTimeout: toNodeTimeout(readMs),
    // Node polls for these two, by default only every 30 s.
    connectionsCheckingInterval: checkIntervalMs(readHeaderMs),
  };
  const handshakeTimeout = toNonZeroTimeout(readHeaderMs);
  const server = tls
    ? https.createServer({ handshakeTimeout, ...tls, ...readLimits }, app)
    : http.createServer(readLimits, app);

  const sockets = new OpenSockets(server);
  limitWrites(sockets, writeMs);
  limitIdling(server, idleMs);
  drainOnClose(server, sockets, { readHeaderMs, readMs });
  return server;
}
