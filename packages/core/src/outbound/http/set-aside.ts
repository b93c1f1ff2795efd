// A failed response may yet be the caller's answer, but its connection is wanted for the retry.

import { Readable } from 'node:stream';
import { Alarm } from '../../deadline/alarm';
import { now } from '../../deadline/clock';
import type { OpenBody } from './bodies';

/** Room for an error page. A retry may be waiting for the connection, so the time is short too. */
const MAX_BYTES = 256 * 1024;
const MAX_MS = 250;

/**
 * Reads `body` into memory, and returns a stream of the same kind that gives it out again. If it is
 * too large or too slow, `abort` is called, and the copy fails after the part that had arrived.
 */
export function setAside(body: OpenBody, abort: () => void): OpenBody {
  const copy = replay(readAhead(body, abort));
  return body instanceof Readable
    ? Readable.from(copy, { objectMode: false })
    : ReadableStream.from(copy);
}

interface Read {
  readonly chunks: Uint8Array[];
  readonly whole: boolean;
}

async function readAhead(body: AsyncIterable<Uint8Array>, abort: () => void): Promise<Read> {
  const alarm = new Alarm({ onAlarm: abort }, now() + MAX_MS, false);
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  try {
    for await (const chunk of body) {
      chunks.push(chunk);
      bytes += chunk.length;
      if (bytes <= MAX_BYTES) continue;
      abort();
      return { chunks, whole: false };
    }
    return { chunks, whole: true };
  } catch {
    return { chunks, whole: false };
  } finally {
    alarm.cancel();
  }
}

async function* replay(read: Promise<Read>): AsyncGenerator<Uint8Array> {
  const { chunks, whole } = await read;
  yield* chunks;
  if (!whole) throw new Error('The rest of this response was given up for a retry');
}
