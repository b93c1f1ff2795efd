// What timebound must know of drivers that it has no adapter for, it learns from their sockets.
//
// - A connection belongs to no request. Node runs a socket's events in the async context that opened
//   it, so a driver's callbacks would have that request's deadline for as long as the socket lives.
// - Bytes that go down a connection that we cannot read may be a write. Nobody can tell whose they
//   are, so they are counted for the whole process. That includes a socket that a server has accepted,
//   unless it is serving HTTP.

import { subscribe } from 'node:diagnostics_channel';
import { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { patch } from '../support/patch';
import { processWide, sharedKey } from '../support/process-wide';
import { context } from './context';
import type { Scope } from './scope';

/** On a socket whose writes an adapter or a diagnostics channel tells us of. */
const READ = sharedKey('connection.read');

/** The start of a handshake that is written without `node:http`: a proxy tunnel's, or an upgrade's. */
const HTTP_HANDSHAKE = /^(?:HTTP\/1\.[01] \d{3}|CONNECT \S+ HTTP\/1\.[01]\r\n)/;

/** What Node knows of a socket, and has no public name for. */
interface Watched extends Partial<Record<symbol, boolean>> {
  /** The server that accepted it. */
  readonly server?: object | null;
  /** The HTTP/1 parser, which Node removes when the socket is upgraded to another protocol. */
  readonly parser?: object | null;
  /** The request of `node:http` that is using it. */
  readonly _httpMessage?: object | null;
  /** The socket that a TLS socket was put on. */
  readonly _parent?: Watched | null;
  readonly _isStdio?: boolean;
  readonly _tlsOptions?: { readonly isServer?: boolean };
}

const state = processWide('connections', () => ({
  watching: false,
  unreadWrites: 0,
  /** The context of every connection. It is inert from the start, and so governs nothing. */
  ownerless: { isInert: () => true } as Scope,
}));

/** A count that grows whenever this process may have written through some unknown driver. */
export function unreadWrites(): number {
  return state.unreadWrites;
}

/** Says that an adapter sees the writes of `socket` itself, so that its bytes make none assumed. */
export function readsConnection(socket: object): void {
  (socket as Watched)[READ] = true;
}

/** Whether the running code was called back by a connection, and so may be working for anyone. */
export function isConnectionCallback(): boolean {
  return context.getStore() === state.ownerless;
}

/** A write has been sent that may be any request's, as when a pool sends the next in its queue. */
export function noteOwnerlessWrite(): void {
  state.unreadWrites++;
}

/** Starts to watch, once per process. Sockets that are open by then are watched too. */
export function watchConnections(): void {
  if (state.watching) return;
  state.watching = true;
  patch(Socket.prototype, 'connect', disowning);
  // A TLS socket gets its context as it is made, before it connects.
  patch(TLSSocket.prototype, '_wrapHandle', disowning);
  patch(Socket.prototype, '_write', counting);
  patch(Socket.prototype, '_writev', counting);
  subscribe('undici:client:sendHeaders', (message) => onUndiciSend(message as UndiciSend));
}

interface UndiciSend {
  readonly socket: Watched;
  readonly request: { readonly upgrade: string | null };
}

function onUndiciSend({ socket, request }: UndiciSend): void {
  socket[READ] = !request.upgrade;
}

type SocketMethod = (this: Watched, ...args: unknown[]) => unknown;

function disowning(open: SocketMethod): SocketMethod {
  return function openForNoRequest(...args): unknown {
    if (this._tlsOptions?.isServer) return open.apply(this, args);
    return context.run(state.ownerless, () => open.apply(this, args));
  };
}

function counting(write: SocketMethod): SocketMethod {
  return function countAndWrite(chunk, encoding, done): unknown {
    if (!hasKnownTraffic(this) && !isHttpHandshake(chunk)) state.unreadWrites++;
    return write.call(this, chunk, encoding, done);
  };
}

/** Whether `socket` carries HTTP/1, standard output, or a protocol that an adapter observes. */
function hasKnownTraffic(socket: Watched): boolean {
  if (socket._httpMessage || (socket.server && socket.parser) || socket._isStdio) return true;
  return (socket[READ] ?? socket._parent?.[READ]) === true;
}

function isHttpHandshake(chunk: unknown): boolean {
  return typeof chunk === 'string' && HTTP_HANDSHAKE.test(chunk);
}
