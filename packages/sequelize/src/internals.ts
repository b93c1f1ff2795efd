// The members of Sequelize 6 that this adapter relies on, most of which its types leave out. The tests
// run on an early and on the newest release.

export interface Orm {
  readonly constructor: {
    readonly version?: string;
    readonly ConnectionAcquireTimeoutError: new (cause: Error) => Error;
  };
  readonly options: {
    readonly native?: boolean;
    readonly dialectOptions?: { readonly stream?: unknown };
    readonly retry?: QueryRetry;
    /** The defaults of each query's options. */
    readonly query?: QueryOptions;
  };
  readonly connectionManager: ConnectionManager;
  getDialect(): string;
  getQueryInterface(): QueryInterface;
  query(sql: unknown, options?: QueryOptions): Promise<unknown>;
}

export interface ConnectionManager {
  /** The driver's module. */
  lib: object;
  readonly pool: SequelizePool | { readonly read: SequelizePool; readonly write: SequelizePool };
  /** Set while the server is being asked for its version. */
  readonly versionPromise?: Promise<unknown> | null;
  initPools(): void;
  getConnection(options: unknown): Promise<object>;
  releaseConnection(connection: object): unknown;
  /** Opens a connection, between the hooks `beforeConnect` and `afterConnect`. */
  _connect(config: unknown): Promise<object>;
}

/** Of sequelize-pool. It holds the driver's own connections. */
export interface SequelizePool {
  readonly maxSize: number;
  readonly acquireTimeoutMillis: number;
  readonly waiting: number;
  acquire(): Promise<object>;
  release(connection: object): void;
  destroy(connection: object): Promise<void>;
  /** Refuses newcomers, and resolves once all who wait have had their turn. */
  drain(): Promise<void>;
}

export interface QueryInterface {
  commitTransaction(transaction: Transaction, options: unknown): Promise<unknown>;
}

export interface Transaction {
  _afterCommitHooks: unknown[];
}

export interface QueryOptions {
  readonly retry?: QueryRetry;
}

/** Of retry-as-promised. With nothing to match, any error is retried. */
export interface QueryRetry {
  readonly match?: ErrorMatcher | readonly ErrorMatcher[];
}

/** A text, a pattern, a class or a predicate. */
export type ErrorMatcher = string | RegExp | (new () => unknown) | ((error: Error) => unknown);
