// Prisma merges the `findUnique` calls of one tick into one statement, whichever requests they come
// from, and sends it in the async context of the first. That one's deadline must not fail the others.
// A pool can tell such a statement only by its shape, which a `findMany` by keys has too.

/** Pools whose Prisma client merges only the calls of one deadline. */
const keptApart = new WeakSet<object>();

const BY_ONE_COLUMN = /^"[^ ]+" IN \([$\d,]+\) OFFSET \$\d+$/;
const BY_SEVERAL_COLUMNS = /^\(\("[^()]+\)(?: OR \("[^()]+\))+\) OFFSET \$\d+$/;

export function noteLookupsKeptApart(pool: object): void {
  keptApart.add(pool);
}

/** Whether the first argument of `pool.query` may be the work of several requests. */
export function mayBeMergedLookups(pool: object, config: unknown): boolean {
  const { text, rowMode } = (config ?? {}) as { text?: unknown; rowMode?: unknown };
  if (rowMode !== 'array' || typeof text !== 'string' || keptApart.has(pool)) return false;
  const condition = text.slice(text.lastIndexOf(' WHERE ') + ' WHERE '.length);
  return (
    text.startsWith('SELECT "') &&
    (BY_ONE_COLUMN.test(condition) || BY_SEVERAL_COLUMNS.test(condition))
  );
}
