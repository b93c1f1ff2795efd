import type { Pool } from 'pg';
import { withoutDeadline } from '../../core/src';
import {
  type Answer,
  bindIfCallback,
  Lender,
  markPatched,
  methodUnder,
  type Release,
  unsupported,
} from '../../sql/src';
import { postgres } from './driver';
import type { PgClient, PgPool } from './internals';
import { mayBeMergedLookups } from './merged-lookups';
import { sourceOf } from './source';

/**
 * Makes a `pg.Pool` obey the ambient deadline, and returns that same pool, so call sites and query
 * builders stay as they are. Once work is stopped, its wait for a connection ends, no statement of it
 * starts, a running one is cancelled on the server, and an open transaction is rolled back. Outside a
 * deadline, the pool is plain pg. A second call changes nothing.
 *
 * @example
 * const pool = deadlinePool(new Pool({ connectionString: process.env.DATABASE_URL }));
 */
export function deadlinePool<Adapted extends Pool>(pool: Adapted): Adapted {
  const target = checkPool(pool);
  if (!markPatched(target)) return pool;

  const driver = postgres(target.options.stream);
  const lender = new Lender(driver, sourceOf(target, driver), Number(target.options.max));
  const connect = (done: Answer<PgClient>): void =>
    lender.borrow((error, client, release) => {
      // Callbacks commonly call `release` before they look at the error.
      if (!client || !release) done(error, undefined, () => {});
      else done(undefined, client, (client.release = onlyOnce(release)));
    });
  target.connect = (callback): unknown => {
    if (callback) return connect(callback as Answer<PgClient>);
    return new Promise((resolve, reject) => {
      connect((error, client) => (error ? reject(error) : resolve(client)));
    });
  };

  // It runs on `connect` and the client's `query`, but reports a lost connection by itself.
  const query = methodUnder(target, 'query');
  target.query = (config, values, callback): unknown => {
    const ask = (): unknown => query(config, bindIfCallback(values), bindIfCallback(callback));
    return mayBeMergedLookups(target, config) ? withoutDeadline(ask) : ask();
  };

  // pg counts its own queue, from which those who wait for a slot are kept.
  lender.countWaitersIn(target, 'waitingCount');
  return pool;
}

/** As in pg, a second release throws. The idle client must not keep the loan, and its last rows. */
function onlyOnce(unused: Release | undefined): Release {
  return (broken) => {
    const release = unused;
    if (!release) {
      throw new Error('Release called on client which has already been released to the pool.');
    }
    unused = undefined;
    release(broken);
  };
}

function checkPool(value: unknown): PgPool {
  const pool = value as PgPool | undefined;
  // pg-native's client, which has no such method, keeps its connection out of reach.
  if (pool?.Client && 'getStartupConf' in pool.Client.prototype) return pool;
  const mistake =
    'getStartupConf' in Object(value)
      ? 'a single pg.Client cannot be stopped safely; use new Pool({ max: 1 })'
      : 'pool must be a pg.Pool that is not pg-native';
  throw unsupported('deadlinePool()', mistake);
}
