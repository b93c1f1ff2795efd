// What a service may depend on. A driver is loaded only by the process that uses it.

import type { Pool } from 'pg';

export type ServerName = 'mariadb' | 'postgres' | 'callee';

/** Takes a connection or a worker for `ms`, from the Unix time `notBeforeMs` at the earliest. */
export type Use = (ms: number, notBeforeMs: number) => Promise<unknown>;

/** @param guarded Whether the service has timebound, and so adds a third line if there is one. */
type Connect = (port: number, guarded: boolean) => Promise<Use>;

/** The connections of each pool, and the workers of the callee. */
export const SLOTS = 4;

const host = '127.0.0.1';

function mysqlSleep(ms: number, notBeforeMs: number): string {
  const stalled = `GREATEST(${notBeforeMs / 1000} - UNIX_TIMESTAMP(NOW(6)), 0)`;
  return `SELECT SLEEP(${stalled} + ${ms / 1000})`;
}

function mysql2(thirdLine: boolean): Connect {
  return async (port, guarded) => {
    const { createPool } = await import('mysql2/promise');
    const pool = createPool({ host, port, user: 'root', connectionLimit: SLOTS });
    if (guarded && thirdLine) (await import('timebound/mysql2')).deadlinePool(pool);
    return (...work) => pool.query(mysqlSleep(...work));
  };
}

function sequelize(thirdLine: boolean): Connect {
  return async (port, guarded) => {
    const { Sequelize } = await import('sequelize');
    const options = { host, port, username: 'root', pool: { max: SLOTS }, logging: false };
    const orm = new Sequelize({ dialect: 'mysql', ...options });
    if (guarded && thirdLine) (await import('timebound/sequelize')).deadlineSequelize(orm);
    return (...work) => orm.query(mysqlSleep(...work));
  };
}

function postgres(wrap: (pool: Pool, guarded: boolean) => Promise<Pool> | Pool): Connect {
  return async (port, guarded) => {
    const { default: pg } = await import('pg');
    const pool = await wrap(new pg.Pool({ host, port, user: 'postgres', max: SLOTS }), guarded);
    const stalled = 'greatest($2::float8 - extract(epoch from now()), 0)';
    return (ms, notBeforeMs) =>
      pool.query(`SELECT pg_sleep(${stalled} + $1)`, [ms / 1000, notBeforeMs / 1000]);
  };
}

/** The callee keeps a set of workers for each process, and reads the work from the query. */
function calleePath(workers: number, ms: number, notBeforeMs: number): string {
  return `/?caller=${process.pid}&workers=${workers}&ms=${ms}&notBeforeMs=${notBeforeMs}`;
}

function axiosTo(workers: number): Connect {
  return async (port, guarded) => {
    const { clientFor } = await import('./outbound.js');
    const get = clientFor(guarded ? 'timebound' : 'bare', { baseURL: `http://${host}:${port}` });
    return (...work) => get(calleePath(workers, ...work));
  };
}

const fetchTo: Connect = async (port, guarded) => {
  const get = guarded ? (await import('timebound/fetch')).deadlineFetch() : fetch;
  return async (...work) => {
    const response = await get(`http://${host}:${port}${calleePath(SLOTS, ...work)}`);
    return response.text();
  };
};

export const DEPENDENCIES = {
  mysql2: { server: 'mariadb', connect: mysql2(false) },
  'mysql2 with deadlinePool': { server: 'mariadb', connect: mysql2(true) },
  Sequelize: { server: 'mariadb', connect: sequelize(false) },
  'Sequelize with deadlineSequelize': { server: 'mariadb', connect: sequelize(true) },
  pg: { server: 'postgres', connect: postgres((pool) => pool) },
  'pg with deadlinePool': {
    server: 'postgres',
    connect: postgres(async (pool, guarded) =>
      guarded ? (await import('timebound/pg')).deadlinePool(pool) : pool,
    ),
  },
  'A callee through axios': { server: 'callee', connect: axiosTo(SLOTS) },
  'A callee through fetch': { server: 'callee', connect: fetchTo },
  'A callee with no limit': { server: 'callee', connect: axiosTo(Infinity) },
} satisfies Record<string, { server: ServerName; connect: Connect }>;

export type Dependency = keyof typeof DEPENDENCIES;
