import { Readable } from 'node:stream';
import { types } from 'node:util';
import { shieldStreams } from '../../deadline/shield';

/** A body that is still arriving, or still being sent. */
export type OpenBody = Readable | ReadableStream;

/**
 * Whether a body can be sent twice. This lists what can, because what cannot fails silently: a spent
 * Node stream is sent as 0 bytes, and a spent `form-data` hangs.
 */
export function isReplayable(body: unknown): boolean {
  return (
    body === undefined ||
    body === null ||
    typeof body === 'string' ||
    ArrayBuffer.isView(body) ||
    types.isAnyArrayBuffer(body) ||
    body instanceof Blob ||
    body instanceof URLSearchParams ||
    body instanceof FormData
  );
}

/** `body`, if it is a stream. */
export function asOpenBody(body: unknown): OpenBody | undefined {
  return body instanceof Readable || body instanceof ReadableStream ? body : undefined;
}

/**
 * Frees the file or connection behind `body`, if it is a stream, and raises nothing.
 *
 * @param reason What a pipeline into it fails with, in place of a premature close.
 */
export function closeStream(body: unknown, reason?: unknown): void {
  const stream = asOpenBody(body);
  if (!stream || isInboundRequest(stream)) return;
  shieldStreams(reason);
  if (stream instanceof ReadableStream) stream.cancel(reason).catch(ignore);
  else stream.on('error', ignore).destroy(reason as Error | undefined);
}

/** Destroying one would close the connection on which its 504 or fallback is still to be sent. */
function isInboundRequest(stream: OpenBody & { method?: unknown }): boolean {
  return typeof stream.method === 'string';
}

function ignore(): void {}
