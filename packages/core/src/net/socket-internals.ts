// What Node knows about a server's socket and has no public name for. The tests of `createServer`
// fail if a release of Node moves any of it.
import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';

interface Handle {
  readonly bytesWritten: number;
  readonly writeQueueSize: number;
  /** The TCP or pipe handle beneath a TLS one. */
  readonly _parent?: Handle;
}

interface ServerSocket extends Socket {
  readonly parser?: object | null;
  readonly _httpMessage?: ServerResponse | null;
  readonly _handle?: Handle | null;
}

/** False once the socket has been upgraded. Listening for `upgrade` would accept every upgrade. */
export function speaksHttp(socket: ServerSocket): boolean {
  return Boolean(socket.parser);
}

/** The response that the socket is sending, or waiting for a handler to send. */
export function responseOn(socket: ServerSocket): ServerResponse | undefined {
  return socket._httpMessage ?? undefined;
}

/**
 * How many bytes the kernel has taken so far, or `undefined` if it has taken all that there are.
 * The public counters move only when a whole `write()` is done, so a large body on its way to a
 * slow reader would look stalled.
 */
export function blockedAt(socket: ServerSocket): number | undefined {
  const handle = socket._handle?._parent ?? socket._handle;
  return handle?.writeQueueSize ? handle.bytesWritten - handle.writeQueueSize : undefined;
}
