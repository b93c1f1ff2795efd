import type { EventEmitter } from 'node:events';
import { patch } from '../../../support/patch';

interface Deferral {
  /** The `onClose` of each caller that is deferring the events. */
  readonly holders: Set<() => void>;
  readonly pendingEmits: (() => unknown)[];
}

/** One patch for each emitter, however many pipelined requests share it. */
const deferrals = new WeakMap<EventEmitter, Deferral>();

/**
 * Defers the events of `emitter` that are in `names`.
 *
 * @param onClose Called at once for a 'close' event, which `names` must include.
 * @returns A function to call once. When every caller has, the events are emitted in their order.
 */
export function deferEvents(
  emitter: EventEmitter,
  names: readonly unknown[],
  onClose: () => void,
): () => void {
  const { holders, pendingEmits } = deferrals.getOrInsertComputed(emitter, () =>
    patchEmit(emitter, names),
  );
  holders.add(onClose);
  return () => {
    holders.delete(onClose);
    if (holders.size === 0) pendingEmits.splice(0).forEach((emit) => emit());
  };
}

function patchEmit(emitter: EventEmitter, names: readonly unknown[]): Deferral {
  const deferral: Deferral = { holders: new Set(), pendingEmits: [] };
  const { holders, pendingEmits } = deferral;
  patch(emitter, 'emit', (emit) => (...args): unknown => {
    if (holders.size === 0 || !names.includes(args[0])) return emit.apply(emitter, args);
    pendingEmits.push(() => emit.apply(emitter, args));
    if (args[0] === 'close') holders.forEach((onClose) => onClose());
    return true;
  });
  return deferral;
}
