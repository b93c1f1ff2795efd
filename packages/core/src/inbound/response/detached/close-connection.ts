// The handler of a detached response may be slow to read its upload. Closing any part of the connection
// while bytes are unread can lose them, since a peer that has closed answers a TLS alert with a reset.

import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { clearInterval, setInterval } from '../../../support/real-timers';
import { onBodyArrived } from '../../body';
import { closeAfterUpload, isUploading } from '../connection';
import type { NullSink } from './null-sink';

/** A client that sends nothing for this long may be waiting for the connection to close. */
const IDLE_CHECK_INTERVAL_MS = 500;

/** Closes `socket`, on which the timeout response has been sent, without losing the body of `req`. */
export function closeConnection(socket: Socket, req: IncomingMessage, sink: NullSink): void {
  if (!isUploading(req) || sink.closed) return closeAfterUpload(socket, req);
  // At once, or Node would dispatch a request that follows the body, and that gets no response.
  onBodyArrived(req, () => socket.destroy());

  let { bytesRead } = socket;
  const timer = setInterval(() => {
    if (!socket.isPaused() && socket.bytesRead === bytesRead) socket.end();
    ({ bytesRead } = socket);
  }, IDLE_CHECK_INTERVAL_MS).unref();
  sink.once('close', () => {
    clearInterval(timer);
    closeAfterUpload(socket, req);
  });
}
