// A query that succeeds, made for a request on a pool with a connection free. The server is real and
// on loopback, and only this process's CPU is counted.

import { type Batch, inRequest, inTurn, type Operation } from './operation';

type Query = (sql: string) => Promise<unknown>;

const host = '127.0.0.1';

function sqlFor(rows: number): string {
  if (rows === 1) return "SELECT 7 AS id, 'pears' AS name";
  const ids = `SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < ${rows}`;
  return `WITH RECURSIVE ids (id) AS (${ids}) SELECT id, 'pears' AS name, now() AS added FROM ids`;
}

/** The peer `bare` has no timebound, `two lines` has the middleware, and `three lines` wraps too. */
function queryOn(
  perTurn: number,
  open: (port: number, wraps: boolean) => Promise<Query>,
): Operation {
  return {
    perTurn,
    async prepare(peer, variant): Promise<Batch> {
      const { port, rows } = JSON.parse(variant) as { port: number; rows: number };
      const query = await open(port, peer === 'three lines');
      const sql = sqlFor(rows);
      return inRequest(
        peer === 'bare' ? peer : 'timebound',
        inTurn(() => query(sql)),
      );
    },
  };
}

export const pg = queryOn(32, async (port, wraps) => {
  const { Pool } = await import('pg');
  const pool = new Pool({ host, port, user: 'postgres' });
  if (wraps) (await import('timebound/pg')).deadlinePool(pool);
  return (sql): Promise<unknown> => pool.query(sql);
});

export const mysql2 = queryOn(32, async (port, wraps) => {
  const { createPool } = await import('mysql2/promise');
  const pool = createPool({ host, port, user: 'root' });
  if (wraps) (await import('timebound/mysql2')).deadlinePool(pool);
  return (sql): Promise<unknown> => pool.query(sql);
});

export const sequelize = queryOn(16, async (port, wraps) => {
  const { QueryTypes, Sequelize } = await import('sequelize');
  const orm = new Sequelize({ dialect: 'mysql', host, port, username: 'root', logging: false });
  if (wraps) (await import('timebound/sequelize')).deadlineSequelize(orm);
  return (sql): Promise<unknown> => orm.query(sql, { type: QueryTypes.SELECT });
});
