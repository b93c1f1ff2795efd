// Each ORM with its line of timebound, in the shape that the SQL contract asks for. It needs no Jest.

import { deadlinePool as deadlineMysqlPool } from '../../../packages/mysql2/src';
import { deadlinePool as deadlinePgPool } from '../../../packages/pg/src';
import { deadlinePrisma } from '../../../packages/prisma/src';
import { deadlineSequelize } from '../../../packages/sequelize/src';
import type { Harness, Query, Subject } from '../../../packages/sql/test/contract';

export type Dialect = 'postgres' | 'mysql';
type Config = Parameters<Harness['open']>[0];

export interface Orm {
  open(config: Config): Promise<Subject>;
  /** Runs SQL through the ORM's own object, whoever has set that up. */
  queryOn(db: any): Query;
}

const ignore = () => {};

/** What the two drivers do differently. */
const DRIVERS = {
  postgres: {
    create: (config: Config) => new (require('pg').Pool)(config),
    guard(pool: any) {
      // pg asks this of every app: without it, a lost connection ends the process.
      pool.on('error', ignore).on('acquire', (client: any) => {
        client.off('error', ignore).on('error', ignore);
      });
      return deadlinePgPool(pool);
    },
    rowsOf: (result: any) => result.rows,
    busy: (pool: any) => pool.totalCount - pool.idleCount,
    end: (pool: any) => pool.end(),
  },
  mysql: {
    create: ({ max, ...config }: Config) =>
      require('mysql2').createPool({ ...config, connectionLimit: max }),
    guard: deadlineMysqlPool,
    rowsOf: (result: any) => result[0],
    busy: (pool: any) => pool._allConnections.length - pool._freeConnections.length,
    // mysql2 reports an error if it has yet to learn that the server has ended a connection.
    end: (pool: any) => new Promise((resolve) => pool.end(resolve)),
  },
};

export function ormsOn(dialect: Dialect): Record<string, Orm> {
  const driver = DRIVERS[dialect];
  const isPostgres = dialect === 'postgres';

  /** An ORM that runs on the driver's own pool. */
  function onPool(
    make: (config: Config) => [db: any, pool: any] | Promise<[db: any, pool: any]>,
    queryOn: Orm['queryOn'],
    transact = (db: any, work: (tx: any) => unknown): Promise<unknown> => db.transaction(work),
  ): Orm {
    async function open(config: Config): Promise<Subject> {
      const [db, pool] = await make(config);
      return {
        query: queryOn(db),
        transaction: async (work) => await transact(db, (tx) => work(queryOn(tx))),
        busy: () => driver.busy(pool),
        end: () => driver.end(pool),
      };
    }
    return { open, queryOn };
  }

  const given =
    (make: (pool: any) => any) =>
    (config: Config): [any, any] => {
      const pool = driver.guard(driver.create(config));
      return [make(pool), pool];
    };

  const sequelizeQuery = (db: any, transaction?: unknown) => async (sql: string) =>
    await db.query(sql, { transaction, type: /^SELECT/.test(sql) ? 'SELECT' : 'RAW' });

  return {
    Sequelize: {
      queryOn: sequelizeQuery,
      async open({ user, max, ...config }) {
        const { Sequelize } = require('sequelize');
        const options = { ...config, username: user, dialect, pool: { max }, logging: false };
        const db = deadlineSequelize(new Sequelize(options)) as any;
        return {
          query: sequelizeQuery(db),
          transaction: (work) => db.transaction((tx: unknown) => work(sequelizeQuery(db, tx))),
          busy: () => db.connectionManager.pool.using,
          end: () => db.close().catch(ignore),
        };
      },
    },

    knex: onPool(
      given((connectionPool) =>
        require('knex')({
          client: isPostgres ? 'pg' : 'mysql2',
          connectionPool,
          log: { warn: ignore },
        }),
      ),
      (db) => async (sql) => driver.rowsOf(await db.raw(sql)),
    ),

    Kysely: onPool(
      given((pool) => {
        const { Kysely, MysqlDialect, PostgresDialect } = require('kysely');
        return new Kysely({ dialect: new (isPostgres ? PostgresDialect : MysqlDialect)({ pool }) });
      }),
      (db) => async (sql) => (await require('kysely').sql.raw(sql).execute(db)).rows,
      (db, work) => db.transaction().execute(work),
    ),

    Drizzle: onPool(
      given((pool) =>
        require(isPostgres ? 'drizzle-orm/node-postgres' : 'drizzle-orm/mysql2').drizzle({
          client: pool,
        }),
      ),
      (db) => async (sql) => driver.rowsOf(await db.execute(sql)),
    ),

    TypeORM: onPool(
      async ({ user, max, ...config }) => {
        const { DataSource } = require('typeorm');
        const options = { ...config, type: dialect, username: user, poolSize: max };
        const db = await new DataSource(options).initialize();
        return [db, driver.guard(isPostgres ? db.driver.master : db.driver.pool)];
      },
      (db) => (sql) => db.query(sql),
    ),
  };
}

/** @param generated Holds the class once it has been generated. */
export function prismaFrom(generated: { PrismaClient: any }): Orm {
  const queryOn = (db: any) => async (sql: string) => await db.$queryRawUnsafe(sql);
  async function open(config: Config): Promise<Subject> {
    const pool = DRIVERS.postgres.create(config);
    const adapter = new (require('@prisma/adapter-pg').PrismaPg)(pool, {
      disposeExternalPool: true,
    });
    const transactionOptions = { maxWait: 60_000, timeout: 60_000 };
    const db: any = deadlinePrisma(new generated.PrismaClient({ adapter, transactionOptions }));
    return {
      query: queryOn(db),
      transaction: (work) => db.$transaction((tx: unknown) => work(queryOn(tx))),
      busy: () => DRIVERS.postgres.busy(pool),
      end: () => db.$disconnect(),
    };
  }
  return { open, queryOn };
}
