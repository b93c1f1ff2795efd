// Prisma holds each `findUnique`, and each query of a transaction, until the next tick. Then it sends
// all that it holds, merged where it can be, in the async context of whoever asked first. That one's
// deadline would stop the others' queries, and be credited with their writes.

import { currentScope } from '../../core/src/resource';

interface Query {
  /** The queries of one `$transaction([...])` share a `lock`. */
  readonly transaction?: { readonly lock?: object };
}

/** Prisma's `DataLoader`. */
export interface Loader {
  readonly constructor: new (options: unknown) => Loader;
  readonly options: unknown;
  request(query: Query): Promise<unknown>;
}

/** Gives each deadline a loader of its own, so that only its own queries are sent together. */
export function batchByDeadline(shared: Loader): void {
  const request = shared.request.bind(shared);
  const loaders = new WeakMap<object, Loader>();

  shared.request = (query): Promise<unknown> => {
    // A transaction must stay one batch, even if an extension gives each query its own limit.
    const owner = query.transaction?.lock ?? currentScope();
    if (!owner) return request(query);
    let loader = loaders.get(owner);
    if (!loader) loaders.set(owner, (loader = new shared.constructor(shared.options)));
    return loader.request(query);
  };
}
