import { subscribe } from 'node:diagnostics_channel';
import { type EventEmitter, getEventListeners } from 'node:events';
import type { Server } from 'node:http';
import type { Socket } from 'node:net';
import type { Leftovers } from '../protocol';
import { agents, signal } from './calls';
import { accuse } from './record';
import { pendingTimers } from './timers';

/** Returns a function that closes idle connections and counts what has been gained since now. */
export function watchLeftovers(server: Server): () => Leftovers {
  const sockets = new Set<Socket>();
  for (const channel of ['net.client.socket', 'net.server.socket']) {
    subscribe(channel, (message) => {
      const { socket } = message as { socket: Socket };
      sockets.add(socket.once('close', () => sockets.delete(socket)));
    });
  }
  // Listeners that pile up on a kept-alive socket go with it, so only Node's warning shows them.
  process.on('warning', ({ name, message }) => {
    if (name === 'MaxListenersExceededWarning') accuse('listeners', message);
  });

  const timersBefore = pendingTimers();
  const gains = [process, server, agents.httpAgent].map(watchListeners);

  return () => {
    server.closeIdleConnections();
    // fetch replaces an aborted connection at once, and Node does not count an unused one as idle.
    for (const socket of sockets) if (socket.bytesRead + socket.bytesWritten === 0) socket.end();
    return {
      timers: pendingTimers() - timersBefore,
      sockets: sockets.size,
      listeners: gains.reduce(
        (sum, gain) => sum + gain(),
        getEventListeners(signal, 'abort').length,
      ),
    };
  };
}

/** Counts by event, so that a listener that has gone cannot hide one that has come. */
function watchListeners(emitter: EventEmitter): () => number {
  const before = new Map(emitter.eventNames().map((name) => [name, emitter.listenerCount(name)]));
  const gain = (name: string | symbol): number =>
    Math.max(0, emitter.listenerCount(name) - (before.get(name) ?? 0));
  return () => emitter.eventNames().reduce((sum, name) => sum + gain(name), 0);
}
