// When a response finishes, Fastify runs the `onResponse` hooks and disarms `request.signal` and
// `handlerTimeout`. Those hooks delete uploads and give connections back, which a handler that has
// outlived our 504 still uses, or has yet to get.

import type { FastifyReply } from 'fastify';
import { runUnder } from '../../core/src/http';

/** The longest that a timer can wait. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/**
 * Keeps the end of our 504 from Fastify. Call it before that is sent.
 *
 * @returns A function that lets Fastify know, as happens anyway after `limitMs`.
 */
export function holdOnResponse(reply: FastifyReply, limitMs: number): () => void {
  const { raw } = reply;
  // Fastify's listener has both events. Its name would not survive a minifier.
  const ofErrors = raw.listeners('error');
  const held = raw.listeners('finish').filter((one) => ofErrors.includes(one)) as (() => void)[];
  if (held.length === 0) return () => {};
  for (const listener of held) raw.off('finish', listener).off('error', listener);

  /** What the caller got, and when, for the access log. */
  let sent: { statusCode: number; elapsedTime: number } | undefined;
  // A detached response that is cut off in mid-stream only closes.
  const onEnd = (listener: () => void): unknown =>
    raw.once('finish', listener).once('close', listener);
  onEnd(() => (sent ??= { statusCode: raw.statusCode, elapsedTime: reply.elapsedTime }));
  function tell(): void {
    // A success shows only if the handler has completed a write that began after the 504.
    if (raw.statusCode >= 300) pin(raw, 'statusCode', sent?.statusCode);
    pin(reply, 'elapsedTime', sent?.elapsedTime);
    runUnder(undefined, () => held.splice(0).forEach((listener) => listener()));
  }
  const timer = setTimeout(release, Math.min(limitMs, MAX_TIMER_MS)).unref();
  function release(): void {
    clearTimeout(timer);
    if (sent) tell();
    else onEnd(tell);
  }
  return release;
}

function pin(owner: object, name: string, value: unknown): void {
  Object.defineProperty(owner, name, { get: () => value, set() {}, configurable: true });
}
