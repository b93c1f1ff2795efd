// The compatibility API keeps no connection state of its own, and forwards everything to its
// `Http2Stream`. So `req` and `res` are given a view of that stream.

import type { EventEmitter } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerResponse, ServerHttp2Stream } from 'node:http2';
import { around, pin } from '../../../support/patch';
import { failBodyOnRead } from '../late-body';
import type { DetachedReply } from '../reply-types';
import { deferEvents } from './deferred-events';
import { NullSink, redirectWrites } from './null-sink';
import { createSocketView } from './socket-view';

/** On these, `req` and `res` emit their own events. */
const STREAM_EVENTS = ['aborted', 'close'];

/**
 * Sends `reply` on the stream of `res`, and redirects `res` to a null sink.
 *
 * @param reason The error for a reader of `req`, if the client abandons its upload.
 */
export function detachHttp2(
  req: IncomingMessage,
  res: ServerResponse,
  reply: DetachedReply,
  reason: Error,
): void {
  const { stream } = res as unknown as Http2ServerResponse;
  const sink = new NullSink(stream.writableHighWaterMark);
  const socket = createSocketView(req, sink);
  const view = createStreamView(stream, sink);
  for (const message of [req, res]) {
    const key = Object.getOwnPropertySymbols(message).find(
      (symbol) => Reflect.get(message, symbol) === stream,
    );
    Reflect.set(message, key as symbol, view);
    pin(message, 'socket', () => socket);
  }

  const isBodyComplete = watchBodyEnd(stream);
  const emitDeferredEvents = deferEvents(stream, STREAM_EVENTS, () => {
    if (!isBodyComplete()) failBodyOnRead(req, reason);
  });
  sink.on('drain', () => res.emit('drain'));
  sink.once('close', () => {
    if (req.readableFlowing === null) req.resume();
    // Otherwise `res` would not close until the client has ended its upload.
    if (!stream.closed && !stream.state.remoteClose) stream.close();
    emitDeferredEvents();
  });
  // Node resets a stream that has been answered and not read, which would lose the body.
  req.read(0);
  send(stream, reply);
}

function createStreamView(stream: ServerHttp2Stream, sink: NullSink): ServerHttp2Stream {
  function respondWithFile(_file: unknown, headers = {}): void {
    overrides.respond(headers);
    sink.end();
  }
  const overrides = {
    headersSent: stream.headersSent,
    sentHeaders: stream.sentHeaders,
    session: stream.session,
    pushAllowed: false,
    respond(sentHeaders: object): void {
      Object.assign(overrides, { headersSent: true, sentHeaders });
    },
    respondWithFD: respondWithFile,
    respondWithFile,
    // `res.end()` calls its callback on 'finish'.
    once: (event: string, listener: () => void): unknown =>
      (event === 'finish' ? sink : (stream as EventEmitter)).once(event, listener),
    additionalHeaders(): void {},
    setTimeout(): void {},
    close: (): unknown => sink.destroy(),
    pushStream(...args: unknown[]): void {
      process.nextTick(args.at(-1) as () => void, new Error('The client has had its response'));
    },
  };
  return redirectWrites(stream, sink, overrides);
}

/**
 * A client that has its response may stop its upload with a reset that has no error code, which Node
 * takes for the end of the body. It closes the stream first, unlike at the real end.
 *
 * @returns A function that says whether the whole body has arrived.
 */
function watchBodyEnd(stream: ServerHttp2Stream): () => boolean {
  let isComplete = Boolean(stream.state.remoteClose);
  around(stream, ['push'], (push, [chunk]) => {
    isComplete ||= chunk === null && !stream.closed;
    if (chunk !== null || isComplete || stream.destroyed) return push();
    // Not synchronously: Node's caller goes on to use the session.
    process.nextTick(() => stream.destroy());
    return false;
  });
  return () => isComplete;
}

function send(stream: ServerHttp2Stream, reply: DetachedReply): void {
  try {
    stream.respond({ ...reply.headers, ':status': reply.status });
    stream.end(reply.body);
  } catch {
    // The handler's head has been sent already, or it has set a header that HTTP/2 forbids.
    stream.destroy(new Error('The timeout response could not be sent'));
  }
}
