// `res` stays the connection's current response in Node's bookkeeping, and only its bytes are
// redirected. So when the handler ends it, Node itself emits the usual events in the usual order.

import { type IncomingMessage, ServerResponse } from 'node:http';
import { hasPipelined } from '../close';
import { isUploading } from '../connection';
import { failBodyOnRead } from '../late-body';
import type { DetachedReply } from '../reply-types';
import { closeConnection } from './close-connection';
import { deferEvents } from './deferred-events';
import { NullSink } from './null-sink';
import { findFinishListener, leavePipeline } from './pipeline';
import { createSocketView } from './socket-view';

/** On these, Node aborts `req` and `req.signal`, and on-finished calls its listeners. */
const SOCKET_EVENTS = ['error', 'close'];

interface Output {
  readonly data: string | Uint8Array;
  readonly encoding: BufferEncoding | null | undefined;
}

/** Whether `res` belongs to one of Node's HTTP/1 servers, and can be removed from its pipeline. */
export function canDetachHttp1(res: ServerResponse): boolean {
  if (!('outputData' in res)) return false;
  const isPipelined = res.socket === null || hasPipelined(res.req.socket);
  return !isPipelined || findFinishListener(res) !== undefined;
}

/**
 * Sends `reply` on the connection of `res`, and redirects `res` to a null sink.
 *
 * @param reason The error for a reader of `req`, if the client abandons its upload.
 */
export function detachHttp1(
  req: IncomingMessage,
  res: ServerResponse,
  reply: DetachedReply,
  reason: Error,
): void {
  const { socket } = req;
  const sink = new NullSink(socket.writableHighWaterMark);
  const view = createSocketView(req, sink, { _httpMessage: res, _hadError: false });
  // Only requests that have arrived already are served on this connection.
  const keepAlive = res.shouldKeepAlive && req.complete && hasPipelined(socket);
  const bytes = serialize(req, reply, keepAlive);
  const send = (advance?: () => void): void => {
    socket.write(bytes, () => (keepAlive ? advance?.() : closeConnection(socket, req, sink)));
    while (socket.writableCorked) socket.uncork();
  };

  const onSocketClose = (): void => void (isUploading(req) && failBodyOnRead(req, reason));
  sink.once('close', deferEvents(socket, SOCKET_EVENTS, onSocketClose));
  sink.once('close', () => emitClose(res));
  sink.on('drain', () => res.writableEnded || flush(res));
  res.once('close', () => sink.destroy());

  const hadSocket = res.socket !== null;
  req.socket = view;
  Object.assign(res, { socket: view });
  if (hadSocket && !keepAlive) send();
  else leavePipeline({ req, res, sink, hadSocket }, send);
}

function serialize(req: IncomingMessage, reply: DetachedReply, keepAlive: boolean): Buffer {
  // With no socket it keeps its output, and emits no event that a tracer could take for the end.
  const response = new ServerResponse(req) as ServerResponse & { outputData: Output[] };
  response.shouldKeepAlive = keepAlive;
  response.writeHead(reply.status, reply.headers).end(reply.body);
  return Buffer.concat(
    response.outputData.map(({ data, encoding }) =>
      typeof data === 'string' ? Buffer.from(data, encoding ?? 'utf8') : data,
    ),
  );
}

/** Emits 'drain' if a writer waits for it. Node does that only for the real socket. */
function flush(res: ServerResponse): void {
  (res as ServerResponse & { _flush(): void })._flush();
}

/** Closes `res` as Node does when its socket closes, if the real socket has not done that. */
function emitClose(res: ServerResponse): void {
  if (!res.closed) Object.assign(res, { destroyed: true, _closed: true }).emit('close');
}
