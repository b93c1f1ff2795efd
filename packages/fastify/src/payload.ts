import type { FastifyReply } from 'fastify';
import { lifecycleOf } from '../../core/src/http';
import { filterLog } from './log';

/** Takes note of what is about to be sent, and returns what to send. */
export function onPayload(reply: FastifyReply, payload: unknown): unknown {
  // By now it is serialized, so any other object is a stream or a `Response`.
  if (typeof payload !== 'object' || payload === null || Buffer.isBuffer(payload)) return payload;
  const lifecycle = lifecycleOf(reply.request.raw);
  lifecycle?.onBody(payload);
  // It may fail with one of our errors.
  filterLog(reply);
  if (!lifecycle || !(lifecycle.answered || reply.raw.destroyed)) return payload;

  // Fastify never ends a response whose stream has nowhere to go.
  reply.raw.once('pipe', () => process.nextTick(() => lifecycle.onHandlersEnded()));
  const stream = ('body' in payload ? payload.body : payload) as Partial<ReadableStream> | null;
  if (!stream?.cancel) return payload;
  stream.cancel().catch(() => {});
  return null;
}
