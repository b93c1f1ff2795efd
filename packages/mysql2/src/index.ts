import { errorMonitor } from 'node:events';
import { shieldStreams } from '../../core/src/resource';
import { Lender, markPatched, type Method, methodUnder, unsupported } from '../../sql/src';
import { mysql } from './driver';
import type { Command, MysqlPool, PoolConnection } from './internals';
import { PoolSource } from './source';

/** A pool from `mysql2` or from `mysql2/promise`. */
export interface Pool {
  getConnection(...args: never[]): unknown;
  releaseConnection(...args: never[]): unknown;
}

/**
 * Makes a mysql2 pool obey the ambient deadline, and returns that same pool, so call sites and query
 * builders stay as they are. Once work is stopped, its wait for a connection ends, no statement of it
 * starts, a running one is killed on the server, and an open transaction is rolled back. Outside a
 * deadline, the pool is plain mysql2. A second call changes nothing.
 *
 * @example
 * const pool = deadlinePool(mysql.createPool(process.env.DATABASE_URL));
 */
export function deadlinePool<Adapted extends Pool>(pool: Adapted): Adapted {
  const target = checkPool(pool);
  if (!markPatched(target)) return pool;

  const driver = mysql();
  const source = new PoolSource(target, driver);
  const max = Number(target.config.connectionLimit) || Infinity;
  const lender = new Lender<PoolConnection>(driver, source, max);

  target.getConnection = (given): void => {
    const callback = given as Method;
    if (source.queued.has(callback)) return source.ask(callback);
    lender.borrow((error, connection, release) => {
      if (!connection || !release) return void callback(error);
      source.lent.set(connection, release);
      callback(null, connection);
    });
  };

  target.releaseConnection = (given): void => {
    const connection = given as PoolConnection;
    const release = source.lent.get(connection);
    if (release) release(!connection._pool);
    else source.releaseConnection(connection);
  };

  // A query with no callback emits the error of its wait, and nobody may be listening.
  const query = methodUnder(target, 'query');
  target.query = (sql, values, callback): unknown => {
    const command = query(sql, values, callback) as Command;
    return command.onResult ? command : command.on(errorMonitor, shieldStreams);
  };

  target.end = (callback): void => source.close(callback);
  return pool;
}

function checkPool(value: unknown): MysqlPool {
  const given = Object(value) as { pool?: unknown };
  // The promise pool is a wrapper of the other.
  const pool = Object(given.pool ?? given) as MysqlPool;
  const mistake = mistakeIn(pool);
  if (mistake) throw unsupported('deadlinePool()', mistake);
  return pool;
}

function mistakeIn(pool: MysqlPool): string | undefined {
  if (['_nodes', '_cluster', 'poolCluster', 'poolNamespace'].some((key) => key in pool)) {
    return 'a pool cluster is not supported; use a pool from createPool() for each server';
  }
  if ('beginTransaction' in pool) {
    return 'a single connection cannot be stopped safely; use createPool({ connectionLimit: 1 })';
  }
  if (!pool._allConnections || !('execute' in pool)) {
    return "pool must come from mysql2's createPool()";
  }
  return 'promise' in pool ? undefined : 'mysql2 must be version 2.0 or later';
}
