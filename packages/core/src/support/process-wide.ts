/**
 * One value per process, however many copies of timebound are installed. The copies call each
 * other's objects, so change the version in the key whenever their shapes stop being compatible.
 */
export function processWide<T>(name: string, create: () => T): T {
  const home = globalThis as Record<symbol, (() => T) | undefined>;
  return (home[sharedKey(name)] ??= hidden(create()))();
}

/** Jest strips the objects that it finds on `globalThis`, while our last callbacks may be due. */
function hidden<T>(value: T): () => T {
  return () => value;
}

/** A property key on which all installed copies agree. */
export function sharedKey(name: string): symbol {
  return Symbol.for(`timebound.v4.${name}`);
}
