// A stream that feeds a sealed response would hold its file or cursor for ever, and `pipeline`
// would fail with an error of Node's own, which can end the process. Both are stopped with the
// deadline's error instead, which is shielded and which the guards know.

import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { now } from '../../deadline/clock';
import { twinOf } from '../../deadline/errors';
import { provenanceOf, shield, shieldStreams } from '../../deadline/shield';
import { letPipelineStart, letProxiesPipe } from './late-pipes';
import type { LateHandler, LateWrite } from './seal';

type Feeder = Partial<Readable> & { socket?: Socket; statusCode?: number | null };

/**
 * Stops whatever feeds `res`, now or later. Call it before the response is ended, so that a
 * pipeline hears of the reason first.
 *
 * @returns The handler's `onLateWrite`, extended to stop the writer.
 */
export function stopSources(res: ServerResponse, handler: LateHandler): LateWrite {
  const { onLateWrite } = handler;
  let forStreams: Error | undefined;
  const reason = (): Error => (forStreams ??= streamError(handler.reason));
  let drains = 0;
  const failWriters = (piped: boolean): void => {
    const waiting = res.listenerCount('drain') > 0;
    if (!piped && !waiting) return;
    // A loop of writes may have the rest of a seen-through write behind it.
    const failure = piped || !handler.isWriting() ? reason() : undefined;
    if (failure) res.emit('error', failure);
    // A pipeline from an iterable hears no 'error' after the end, but takes one from 'drain'. A loop
    // that heeds neither runs to its end, and frees its cursor, unless it outlasts the grace.
    if (waiting && (drains++ === 0 || now() <= handler.graceEndsAt))
      setImmediate(() => res.emit('drain', failure));
  };
  process.nextTick(failWriters, res.listenerCount('unpipe') > 0);

  res.on('unpipe', (source: Feeder) => release(source, reason()));
  res.on('pipe', (source: Feeder) => {
    onLateWrite(false);
    process.nextTick(() => {
      source.unpipe?.(res);
      release(source, reason());
      // As the pipe would have in the end, which is where a session is saved.
      if (handler.isWriting()) res.end();
    });
  });
  res.once('close', () => {
    letPipelineStart(res);
    letProxiesPipe(res);
  });
  return (ended) => {
    onLateWrite(ended);
    process.nextTick(failWriters, false);
  };
}

/**
 * An error that nobody listens for is thrown, so this one is shielded from that too. It is a twin of
 * `reason`, which a callback may throw, and must then be left to Node.
 */
function streamError(reason: Error): Error {
  const twin = twinOf(reason);
  shieldStreams(shield(twin, provenanceOf(reason) ?? { request: undefined }));
  return twin;
}

/** Frees the file or socket behind a source, unless it feeds other responses too. */
function release(source: Feeder, reason: Error): void {
  if (source.listenerCount?.('data')) return;
  // A callee's response would pass the error on to its request, where a proxy may not expect one.
  if (source.statusCode) source.socket?.destroy();
  source.on?.('error', () => {});
  source.destroy?.(reason);
}
