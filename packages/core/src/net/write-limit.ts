import type { Socket } from 'node:net';
import { ConnectionTimeoutError } from './errors';
import { checkIntervalMs } from './node-timers';
import type { OpenSockets } from './open-sockets';
import { blockedAt } from './socket-internals';

interface Stall {
  readonly position: number;
  forMs: number;
}

/**
 * Closes each connection whose client has taken none of the bytes waiting for it in `writeMs`.
 * `socket.setTimeout` cannot do this: it also fires when there is nothing to send, and a client
 * resets it by sending.
 */
export function limitWrites(sockets: OpenSockets, writeMs: number): void {
  const intervalMs = checkIntervalMs(writeMs);
  const stalls = new WeakMap<Socket, Stall>();

  sockets.checkEvery(intervalMs, (socket) => {
    const position = blockedAt(socket);
    if (position === undefined) return;
    const stall = stalls.get(socket);
    if (stall?.position !== position) {
      stalls.set(socket, { position, forMs: 0 });
      return;
    }
    // Checks are counted, not timed: while our own loop is blocked, no client can make progress.
    stall.forMs += intervalMs;
    if (stall.forMs >= writeMs) socket.destroy(new ConnectionTimeoutError('write', writeMs));
  });
}
