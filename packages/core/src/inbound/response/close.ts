// The end of an exchange shows as 'close' on the response; 'close' on the request only means that
// its body has been read. But a pipelined response that is still waiting for the socket is never
// closed when the client leaves, so for those the socket itself is watched.

import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Exchange } from '../exchange';

/** One listener per socket, however many responses wait for it. */
const waiting = new WeakMap<Socket, Set<() => void>>();

/**
 * Calls `listener` when the response has been sent or its connection has closed, perhaps twice, and
 * at once if that has happened already.
 */
export function onClose(exchange: Exchange, listener: () => void): void {
  const { req, res } = exchange;
  // Ahead of a tracer's listener, which ends the span that a hang-up belongs on.
  res.prependListener('close', listener);
  if (res.socket?.destroyed === false) return;
  if (res.writableEnded || isClosed(exchange)) return listener();
  // With no real socket, as under a serverless wrapper or in a mock, nothing ever closes.
  if (!isPipelined(res) || !req.socket?.once) return void res.on('finish', listener);
  const listeners = waiting.get(req.socket) ?? watch(req.socket);
  listeners.add(listener);
  res.once('socket', () => listeners.delete(listener));
}

/** Whether `res` waits for an earlier response on its connection. */
function isPipelined(res: ServerResponse): boolean {
  return res.socket === null;
}

/** Whether any response waits for its turn on `socket`. */
export function hasPipelined(socket: Socket): boolean {
  return Boolean(waiting.get(socket)?.size);
}

export function isClosed({ req }: Exchange): boolean {
  // Over HTTP/2, this is true of the request's own stream.
  return req.socket?.destroyed === true;
}

function watch(socket: Socket): Set<() => void> {
  const listeners = new Set<() => void>();
  waiting.set(socket, listeners);
  socket.once('close', () => listeners.forEach((listener) => listener()));
  return listeners;
}
