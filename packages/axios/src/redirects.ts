// The fetch adapter has no redirect hook, and fetch repeats every header to wherever it is sent on.
// But it gives each hop to its dispatcher, so that is where an excluded host is kept from ours.

import { runInThisContext } from 'node:vm';
import type { Sending } from '../../core/src/outbound';
import { restamp } from './headers';

interface Hop {
  readonly origin: string;
  readonly path: string;
  readonly headers: Record<string, unknown>;
}

interface Dispatcher {
  /** Tells fetch to hand a mock the body as it was given. */
  readonly isMockActive?: boolean;
  dispatch(hop: Hop, handler: unknown): boolean;
}

/** Where Node's fetch finds the default dispatcher. */
const DEFAULT_DISPATCHER = Symbol.for('undici.globalDispatcher.2');

/** In a sandbox, such as Jest's, `globalThis` is not the one that fetch uses. */
const NODE_GLOBAL = runInThisContext('globalThis') as object;

/** A dispatcher that stamps each hop for its own host, and leaves the rest to `given` or the default. */
export function stampingDispatcher(sending: Sending, given: unknown): Dispatcher {
  // Looked up late: the default exists only once fetch has been loaded.
  const inner = (): Dispatcher =>
    (given ?? Reflect.get(NODE_GLOBAL, DEFAULT_DISPATCHER)) as Dispatcher;
  return {
    get isMockActive(): boolean | undefined {
      return inner().isMockActive;
    },
    dispatch(hop, handler): boolean {
      restamp(hop.headers, sending.stamp(new URL(hop.origin + hop.path)));
      return inner().dispatch(hop, handler);
    },
  };
}
