// What becomes of an HTTP/1 connection whose request is answered while its handler still runs. The
// handler keeps `req.socket`, and a late error makes Express destroy it. So the handler loses its hold
// on a connection that goes on to serve other requests.

import type { IncomingMessage } from 'node:http';
import { Socket } from 'node:net';
import { hasBody } from '../body';
import type { Exchange } from '../exchange';
import { hasPipelined } from './close';

const DISRUPTIVE = new Set<unknown>(['destroy', 'destroySoon', 'resetAndDestroy', 'end', 'write']);

/** How long the rest of an upload is read before closing: while bytes keep coming, and in all. */
const LINGER_IDLE_MS = 5000;
const LINGER_MS = 30_000;

/**
 * Call before the reply's headers are sent.
 *
 * @param ending Whether the handler has failed, or is about to. One that runs on may hold the socket
 * itself, so its connection is closed. Doing that to all would cost a handshake for every 504.
 */
export function leaveConnection({ req, res }: Exchange, ending: boolean): void {
  const { socket } = req;
  const uploading = isUploading(req);
  if (uploading) lingerOverUpload(req);
  if (res.headersSent) return;
  if (uploading || !(ending || hasPipelined(socket))) res.setHeader('Connection', 'close');
  // Node forgets both of these, and the handler may yet use them.
  void socket.remoteAddress;
  res.once('close', () => Reflect.set(res, 'socket', req.socket));
  req.socket = harmless(socket, req);
}

/** Whether the client of an HTTP/1 request is still sending its body. */
export function isUploading(req: IncomingMessage): boolean {
  return req.complete === false && hasBody(req);
}

/** Makes Node close the connection of `req` with {@link closeAfterUpload}. */
export function lingerOverUpload(req: IncomingMessage): void {
  const { socket } = req;
  socket.destroySoon = (): void => closeAfterUpload(socket, req);
}

/**
 * Closing on unread bytes resets the connection, and a client that is still writing then loses the
 * reply (RFC 9112, section 9.6). So only our side is closed, until the client has finished.
 */
export function closeAfterUpload(socket: Socket, req: IncomingMessage): void {
  // From the prototype, since `lingerOverUpload` replaces the socket's own.
  if (!isUploading(req) || socket.destroyed) return Socket.prototype.destroySoon.call(socket);
  const close = (): void => void socket.destroy();
  const timer = setTimeout(close, LINGER_MS).unref();
  socket.once('close', () => clearTimeout(timer));
  // A server can be given any Duplex as a connection.
  socket.setTimeout?.(LINGER_IDLE_MS, close);
  socket.end();
}

function harmless(socket: Socket, req: IncomingMessage): Socket {
  const standIn: Socket = new Proxy(socket, {
    get(_socket, key): unknown {
      if (DISRUPTIVE.has(key)) return () => standIn;
      // Body parsers take the body of a closed socket for read, though we have kept it.
      if (key === 'readable' && req.readable) return true;
      const value: unknown = Reflect.get(socket, key);
      return typeof value === 'function' ? value.bind(socket) : value;
    },
  });
  return standIn;
}
