// What a detached response writes to, in place of its socket or its HTTP/2 stream.

import { EventEmitter } from 'node:events';
import { Writable } from 'node:stream';
import { setImmediate } from '../../../support/real-timers';

/** After this many bytes a write completes asynchronously, or an endless source would block the loop. */
const BYTES_PER_TURN = 65_536;

/** Accepts and discards every write, with the timing of a socket whose peer reads promptly. */
export class NullSink extends Writable {
  private byteCount = 0;

  constructor(highWaterMark: number) {
    super({ highWaterMark });
    // `res.destroy(error)` passes `error` on, and a real socket has a listener of Node's for it.
    this.on('error', () => {});
  }

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    this.byteCount += chunk.length;
    if (this.byteCount < BYTES_PER_TURN) return done();
    this.byteCount = 0;
    setImmediate(done);
  }
}

/**
 * A view of `original` whose writable side and lifetime are those of `sink`. Listeners, reads and all
 * other members go to `original`, unless `overrides` has them.
 */
export function redirectWrites<Original extends object>(
  original: Original,
  sink: NullSink,
  overrides: object,
): Original {
  const findOwner = (key: PropertyKey): object => {
    if (Object.hasOwn(overrides, key)) return overrides;
    return key in sink && !(key in EventEmitter.prototype) ? sink : original;
  };
  return new Proxy(original, {
    get(_original, key): unknown {
      const owner = findOwner(key);
      const value: unknown = Reflect.get(owner, key);
      return typeof value === 'function' && key !== 'constructor' ? value.bind(owner) : value;
    },
    set: (_original, key, value): boolean => Reflect.set(findOwner(key), key, value),
  });
}
