import knex, { type Knex } from 'knex';
import { createPool } from 'mysql2';
import { deadlinePool } from 'timebound/mysql2';

export const pool = deadlinePool(createPool({ uri: process.env.DATABASE_URL }));
// knex's type for a pool does not quite match mysql2's own.
export const db = knex({ client: 'mysql2', connectionPool: pool as Knex.ConnectionPool });
