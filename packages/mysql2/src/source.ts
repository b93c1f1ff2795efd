import {
  type Answer,
  type Deferred,
  type Driver,
  type Method,
  methodUnder,
  type Release,
  type Source,
} from '../../sql/src';
import type { MysqlPool, PoolConnection } from './internals';

/** A mysql2 pool as it was, with its own rules for waits: `waitForConnections` and `queueLimit`. */
export class PoolSource implements Source<PoolConnection> {
  /** The `release` of each connection that a borrower has. */
  readonly lent = new WeakMap<object, Release | undefined>();
  /** Our callbacks in the pool's own queue, as while it resets a connection. */
  readonly queued = new WeakSet<object>();
  readonly getConnection;
  readonly releaseConnection;
  private readonly end;
  private readonly waiting = new Set<Answer<PoolConnection>>();
  /** What the pool's `end` waits for, of each connection. */
  private readonly goodbyes = new WeakMap<object, Method>();

  constructor(
    private readonly pool: MysqlPool,
    private readonly driver: Driver<PoolConnection>,
  ) {
    this.getConnection = methodUnder(pool, 'getConnection');
    this.releaseConnection = methodUnder(pool, 'releaseConnection');
    this.end = methodUnder(pool, 'end');
    this.noteOpenedSince(0);
  }

  hasIdle(): boolean {
    return this.pool._freeConnections.length > 0;
  }

  acquire(answer: Answer<PoolConnection>): void {
    this.ask((error: Error | null, connection?: PoolConnection) => {
      if (!connection) answer(error);
      else answer(null, connection, (broken) => this.giveBack(connection, broken));
    });
  }

  defer(answer: Answer<PoolConnection>): Deferred | undefined {
    const { pool, waiting } = this;
    const { waitForConnections, queueLimit } = pool.config;
    // It refuses these itself.
    if (pool._closed || !waitForConnections) return void this.acquire(answer);
    if (queueLimit && waiting.size >= queueLimit) {
      const error = Object.assign(new Error('Queue limit reached.'), { code: 'POOL_ENQUEUELIMIT' });
      return void process.nextTick(answer, error);
    }
    waiting.add(answer);
    pool.emit('enqueue');
    return {
      proceed: () => waiting.delete(answer) && this.acquire(answer),
      abandon: () => waiting.delete(answer),
    };
  }

  /** Calls the pool's own `getConnection`. */
  ask(callback: object): void {
    const { _allConnections: all, _connectionQueue: queue } = this.pool;
    const [opened, ahead] = [all.length, queue.length];
    this.getConnection(callback);
    this.noteOpenedSince(opened);
    if (queue.length > ahead) this.queued.add(queue.get(ahead));
  }

  /** Ends the pool, which says so to all who wait. */
  close(callback: unknown): void {
    const { _allConnections: all, _closed: isRepeat } = this.pool;
    if (isRepeat) return void this.end(callback);
    for (let index = 0; index < all.length; index++) this.awaitGoodbye(all.get(index));
    this.end(callback);
    for (const answer of this.waiting) this.acquire(answer);
    this.waiting.clear();
  }

  /** A connection that we close before its goodbye has ended too, which mysql2 would never report. */
  private awaitGoodbye(connection: PoolConnection): void {
    const sayGoodbye = methodUnder(connection, '_realEnd');
    connection._realEnd = (done): void => {
      connection._realEnd = sayGoodbye;
      this.goodbyes.set(connection, done as Method);
      sayGoodbye((error?: Error) => this.onEnded(connection, error));
    };
  }

  private onEnded(connection: PoolConnection, error?: Error): void {
    const done = this.goodbyes.get(connection);
    this.goodbyes.delete(connection);
    done?.(error);
  }

  private noteOpenedSince(count: number): void {
    const all = this.pool._allConnections;
    for (let index = count; index < all.length; index++) this.driver.opening(all.get(index));
  }

  private giveBack(connection: PoolConnection, broken: Error | boolean | undefined): void {
    const release = this.lent.get(connection);
    this.lent.set(connection, undefined);
    if (!broken || !connection._pool) return void this.releaseConnection(connection);
    connection.destroy();
    this.onEnded(connection);
    // These would now do nothing, but the loan may go on, on another connection.
    connection.release = (): void => release?.();
    connection.destroy = (): void => release?.(true);
  }
}
