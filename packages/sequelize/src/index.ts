import { markPatched, unsupported } from '../../sql/src';
import { type Backend, BACKENDS } from './backends';
import type { Orm } from './internals';
import { lendFrom } from './pool';
import { neverRetryStops, skipHooksOfStoppedCommits } from './stopped';
import { boundVersionProbe } from './version-probe';

/**
 * Makes a Sequelize 6 instance on PostgreSQL or MySQL obey the ambient deadline, and returns that same
 * instance, so models and transactions stay as they are. Once work is stopped, its wait for a
 * connection ends, no statement of it starts, a running one is cancelled on the server, and an open
 * transaction is rolled back. Read replicas are covered too. A second call changes nothing.
 *
 * @example
 * const sequelize = deadlineSequelize(new Sequelize(process.env.DATABASE_URL));
 */
export function deadlineSequelize<Adapted extends { getDialect(): string }>(
  sequelize: Adapted,
): Adapted {
  const { orm, backend } = checkSequelize(sequelize);
  if (!markPatched(orm)) return sequelize;

  const manager = orm.connectionManager;
  const driver = backend.driver(orm.options.dialectOptions?.stream);
  manager.lib = backend.announcing(manager.lib, (connection) => driver.opening(connection));
  boundVersionProbe(manager, driver.service);

  const timedOut = (): Error =>
    new orm.constructor.ConnectionAcquireTimeoutError(new Error('Operation timeout'));
  const adaptPools = (): void => {
    const { pool } = manager;
    for (const each of 'read' in pool ? [pool.read, pool.write] : [pool]) {
      lendFrom(each, driver, timedOut);
    }
  };
  adaptPools();
  // A serverless function closes its pools after each call, and makes new ones for the next.
  const initPools = manager.initPools.bind(manager);
  manager.initPools = (): void => {
    initPools();
    adaptPools();
  };

  neverRetryStops(orm);
  skipHooksOfStoppedCommits(orm.getQueryInterface());
  return sequelize;
}

function checkSequelize(value: unknown): { orm: Orm; backend: Backend } {
  const orm = value as Orm | undefined;
  const version = orm?.constructor?.version;
  if (!orm || typeof version !== 'string') throw mustBe('an instance of Sequelize');
  if (!version.startsWith('6.')) throw mustBe(`of version 6, got ${version}`);

  const name = orm.getDialect();
  const backend = BACKENDS[name];
  if (!backend) {
    const hint = name === 'mariadb' ? ". The dialect 'mysql' works with a MariaDB server" : '';
    throw mustBe(`of the dialect 'postgres' or 'mysql', got '${name}'${hint}`);
  }
  if (name === 'postgres' && orm.options.native) throw mustBe('on pg, got pg-native');
  return { orm, backend };
}

function mustBe(expected: string): TypeError {
  return unsupported('deadlineSequelize()', `sequelize must be ${expected}`);
}
