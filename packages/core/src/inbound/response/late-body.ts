// Once a request is answered, Node discards its unread body, which a late reader would take for an
// empty one and store. Nor is a reader told that the rest of a body will never come. A handler that
// still runs gets either the whole body or an error.

import type { IncomingMessage } from 'node:http';
import type { Http2Stream } from 'node:http2';
import { before } from '../../support/patch';
import { hasBody } from '../body';

type Request = IncomingMessage & { stream?: Http2Stream };

/** More than flow control lets a client send unread. */
const WHOLE_BODY = 2 ** 29;

/** Call before the reply is sent. */
export function keepBody(req: Request, reason: Error): void {
  if (req.httpVersionMajor < 2) return void Object.assign(req, { _dump: () => {} });
  if (req.readableEnded || req.stream?.endAfterHeaders) return;
  if (req.stream?.state.remoteClose) {
    // It has all arrived. Moved out of the stream, it cannot hold that open.
    const whole: unknown = req.readableFlowing === null ? req.read(WHOLE_BODY) : null;
    if (whole) req.unshift(whole);
    return;
  }
  req.on('error', () => {}).destroy(reason);
  // Or flow control would hold the client's upload, and the stream, open.
  req.stream?.removeAllListeners('data').resume();
}

/** The rest of the body will never arrive. A handler that does not read it observes nothing. */
export function failBodyOnRead(req: Request, reason: Error): void {
  const fail = (): void => {
    if (req.httpVersionMajor < 2) failUnfinishedBody(req, reason);
    else req.on('error', () => {}).destroy(reason);
  };
  if (req.readableFlowing === null) before(req, ['read'], fail);
  else fail();
}

/** Call once the work is stopped. The rest of the body is read and thrown away. */
export function failUnfinishedBody(req: Request, reason: Error): void {
  if (req.complete !== false || req.httpVersionMajor >= 2 || !hasBody(req)) return;
  const { socket } = req;
  // Or Node would destroy the socket, and the 504 with it.
  Object.assign(req, { socket: null, _dumped: true });
  req.destroy(reason);
  req.socket = socket;
  socket.resume();
}
