import type { Server } from 'node:http';
import { toNodeTimeout } from './node-timers';

/**
 * Node announces `keepAliveTimeout` to clients and closes up to this much later, so that a request
 * sent at the last moment still arrives.
 */
const KEEP_ALIVE_BUFFER_MS = 1000;

/** Closes a kept-alive connection after `idleMs`, and announces a second less. */
export function limitIdling(server: Server, idleMs: number): void {
  const closeAfterMs = toNodeTimeout(idleMs);
  server.keepAliveTimeout = closeAfterMs && Math.max(closeAfterMs - KEEP_ALIVE_BUFFER_MS, 1);
  server.keepAliveTimeoutBuffer = closeAfterMs - server.keepAliveTimeout;
}
