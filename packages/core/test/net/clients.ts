import { once } from 'node:events';
import type { RequestListener } from 'node:http';
import net from 'node:net';
import tls from 'node:tls';
import { createServer, type ServerOptions } from '../../src/net';
import { certificate } from '../support/certificate';
import { afterTest, serve } from '../support/servers';

export const SCHEMES = ['http', 'https'];
export const GET = 'GET / HTTP/1.1\r\nHost: test\r\n\r\n';

/** Starts `createServer(app, options)` on loopback. */
export async function start(scheme: string, app: RequestListener, options: ServerOptions = {}) {
  const secure = scheme === 'https' ? await certificate() : undefined;
  const server = createServer(app, { ...options, tls: secure });
  const origin = await serve(server, scheme);
  return { server, origin };
}

/** A raw client that records what it receives and when its connection closes. */
export async function connect(origin: string) {
  const { protocol, hostname: host, port } = new URL(origin);
  const ca = protocol === 'https:' ? (await certificate()).cert : undefined;
  const startedAt = performance.now();
  const socket = ca ? tls.connect({ host, port: +port, ca }) : net.connect(+port, host);
  afterTest(() => socket.destroy());
  const client = {
    socket,
    text: '',
    bytes: 0,
    /** Resolves with the milliseconds from connecting to closing. */
    closed: new Promise<number>((resolve) =>
      socket.on('close', () => resolve(performance.now() - startedAt)),
    ),
  };
  socket.on('error', () => {});
  socket.on('data', (chunk: Buffer) => {
    if (client.bytes < 4096) client.text += chunk.toString('latin1', 0, 4096);
    client.bytes += chunk.length;
  });
  await once(socket, ca ? 'secureConnect' : 'connect');
  return client;
}

/** Runs `fn` at every interval until the test ends. */
export function every(ms: number, fn: () => unknown) {
  const timer = setInterval(fn, ms);
  afterTest(() => clearInterval(timer));
}

/** Never early, and sooner than the second or more that Node's own defaults would add. */
export function expectNear(elapsedMs: number, limitMs: number) {
  expect(elapsedMs).toBeGreaterThanOrEqual(limitMs - 5);
  expect(elapsedMs).toBeLessThan(limitMs + 700);
}
