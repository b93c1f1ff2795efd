// Things for a handler to wait on, and a request in which to do so.

import { once } from 'node:events';
import type { RequestOptions } from 'node:http';
import net from 'node:net';
import { bulkhead } from '../../src';
import { deadline, type DeadlineOptions } from '../../src/http';
import { LONG_MS, type Visit } from './frameworks';
import { afterTest, serve } from './servers';
import { visit } from './visitors';

/** Runs `handler` for one request, replies when it has ended, and gives its result. */
export async function inRequest<Result>(
  handler: (visit: Pick<Visit, 'req' | 'res'>) => Promise<Result>,
  options: Partial<DeadlineOptions> = {},
  request: RequestOptions = {},
) {
  let result!: Promise<Result>;
  const listener = deadline({ limitMs: LONG_MS, ...options }, (req, res) => {
    return (result = handler({ req, res })).then(() => res.end());
  });
  await visit(await serve(listener), request);
  return result;
}

/** A connection to a server that echoes, in a protocol that timebound cannot read. */
export async function unknownConnection() {
  const origin = await serve(net.createServer((peer) => peer.on('error', () => {}).pipe(peer)));
  const socket = net.connect(Number(new URL(origin).port), '127.0.0.1').on('error', () => {});
  afterTest(() => socket.destroy());
  await once(socket, 'connect');
  return socket;
}

/** A driver that timebound has no adapter for. Gives a function that sends it one command. */
export async function unknownDriver() {
  const socket = await unknownConnection();
  return () => (socket.write('?'), once(socket, 'data'));
}

/** A bulkhead whose one slot is taken until `free` is called. */
export function busyBulkhead() {
  const mailer = bulkhead({ name: 'mailer', max: 1 });
  let free!: () => void;
  void mailer.run(() => new Promise<void>((resolve) => (free = resolve)));
  return { mailer, free: () => free() };
}
