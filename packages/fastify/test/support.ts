import fastify from 'fastify';
import { markWrite } from '../../core/src';
import { runOut as expireRequest } from '../../core/test/support/frameworks';
import { afterTest, serve } from '../../core/test/support/servers';
import { deadline } from '../src';

export const POST = { method: 'POST', headers: { 'Content-Length': 0 } };

export const listen = async (app) => serve((await app.ready()).routing);

/** Listens on the app's own server, which `app.close()` closes. */
export function open(app): Promise<string> {
  afterTest(() => (app.server.closeAllConnections(), app.close()));
  return app.listen({ port: 0, host: '127.0.0.1' });
}

/** An app whose requests run out of time only where a test says so, however slow the machine. */
export const guarded = (server = {}, options = {}): any =>
  fastify(server).register(deadline, { limitMs: 60_000, ...options });

/** Has the time run out now, and resolves when the 504 has gone. Without timebound it does nothing. */
export async function runOut(reply, { writing = false } = {}) {
  if (!reply.request.deadline) return;
  if (writing) markWrite();
  await expireRequest({ req: reply.request.raw, res: reply.raw });
}

/** The same program without and with timebound, and the status that its caller gets. */
export const sides = (bareStatus: number): [string, (server?: object) => any, number][] => [
  ['without timebound', fastify, bareStatus],
  ['with timebound', guarded, 504],
];

export function gate() {
  let open!: () => void;
  return Object.assign(new Promise<void>((resolve) => (open = resolve)), { open });
}

/** Options for `fastify()` that collect its log. */
export function logged(level = 'warn') {
  const lines: any[] = [];
  const stream = { write: (line: string) => lines.push(JSON.parse(line)) };
  return { lines, server: { logger: { level, stream } } };
}
