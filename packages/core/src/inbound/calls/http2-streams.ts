// HTTP/2 frames are written by native code, so the socket patches in connections.ts never see them.
// A long-lived stream is a connection in its own right: a gRPC stream or a WebSocket carries the
// messages of any request. Its data is therefore counted for the whole process.

import { channel } from 'node:diagnostics_channel';
import {
  constants,
  type Http2Stream,
  type IncomingHttpStatusHeader,
  type OutgoingHttpHeaders,
} from 'node:http2';
import { noteOwnerlessWrite } from '../../deadline/connections';
import { context, currentScope } from '../../deadline/context';
import type { ServedRequest } from '../../deadline/served-request';
import { listen } from '../../support/events';
import { before } from '../../support/patch';

/** On a client stream, until its first chunk: the request that created it for a write method. */
const CREATOR = Symbol('timebound.creator');

/** On a client stream with `content-length`, all of whose data is the body of one request. */
const FIXED_LENGTH = Symbol('timebound.fixedLength');

type Stream = Http2Stream & { [CREATOR]?: ServedRequest | undefined; [FIXED_LENGTH]?: boolean };

interface StreamCreatedMessage {
  readonly stream: Stream;
  readonly headers: OutgoingHttpHeaders;
}

interface ChunkSentMessage {
  readonly stream: Stream;
  /** Whether the chunk is a batch of buffered writes. */
  readonly writev: boolean;
}

/**
 * @param onRequest Called with the method of each client stream, in the async context of its sender.
 * Returns whether that method is a write.
 */
export function watchHttp2Streams(onRequest: (method: string) => boolean): void {
  listen(channel('http2.client.stream.created'), ({ stream, headers }: StreamCreatedMessage) => {
    if (!onRequest(String(headers[':method'] ?? 'GET').toUpperCase())) return;
    watchCompletion(stream);
    stream[FIXED_LENGTH] = Object.keys(headers).some((name) => /^content-length$/i.test(name));
    // A pending stream flushes its buffer in the creator's context, whichever request wrote to it.
    if (!stream.pending) stream[CREATOR] = context.getStore()?.request;
  });
  listen(channel('http2.client.stream.bodyChunkSent'), onClientChunkSent);
  listen(channel('http2.server.stream.created'), onServerStreamCreated);
}

/** A write of a read request counts once its response has ended with a status below 400. */
function watchCompletion(stream: Stream): void {
  const scope = currentScope();
  if (scope?.request?.writes !== false) return;
  stream.once('response', (headers: IncomingHttpStatusHeader, flags: number) => {
    if (Number(headers[':status']) >= 400) return;
    if (flags & constants.NGHTTP2_FLAG_END_STREAM) scope.noteCompletedWrite();
    else stream.prependOnceListener('end', () => scope.noteCompletedWrite());
  });
}

/** The body of a unary call is not counted, since `onRequest` has attributed it to its request. */
function onClientChunkSent({ stream, writev }: ChunkSentMessage): void {
  const creator = stream[CREATOR];
  stream[CREATOR] = undefined;
  const isFromCreator = creator && !writev && creator === context.getStore()?.request;
  if (!stream[FIXED_LENGTH] && !isFromCreator) noteOwnerlessWrite();
}

/** CONNECT opens a tunnel or a WebSocket (RFC 8441). Node has no channel for a server's chunks. */
function onServerStreamCreated({ stream, headers }: StreamCreatedMessage): void {
  if (headers[':method'] === 'CONNECT') before(stream, ['_write', '_writev'], noteOwnerlessWrite);
}
