// Libraries such as signal-exit assign to `process.emit`, and later put back the function that they
// found when they were loaded, which would drop a wrapper of ours. So `emit` becomes an accessor:
// whatever is assigned to it is kept, and is read back with the filter in front.

type Emit = (this: unknown, name: unknown, ...args: unknown[]) => boolean;

/**
 * Hides from `emitter`'s listeners the events for which `absorbs` is true.
 *
 * @returns A function that installs the filter, unless it is in place already.
 */
export function filterEmit(
  emitter: object,
  absorbs: (name: unknown, ...args: [unknown, unknown]) => boolean,
): () => void {
  /** From each `emit` to its filtered form, which maps to itself, so that filters never pile up. */
  const filtered = new WeakMap<Emit, Emit>();
  let current: Emit;

  const get = (): Emit => current;
  const set = (emit: Emit): void => {
    current =
      filtered.get(emit) ??
      function emitUnlessAbsorbed(name, ...args): boolean {
        return absorbs(name, args[0], args[1]) || emit.call(this, name, ...args);
      };
    filtered.set(emit, current).set(current, current);
  };

  return () => {
    if (Object.getOwnPropertyDescriptor(emitter, 'emit')?.get === get) return;
    set((emitter as { emit: Emit }).emit);
    Object.defineProperty(emitter, 'emit', { get, set, configurable: true, enumerable: true });
  };
}
