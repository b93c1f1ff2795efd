import knex from 'knex';
import { Pool } from 'pg';
import { deadlinePool } from 'timebound/pg';

export const pool = deadlinePool(new Pool());
export const db = knex({ client: 'pg', connectionPool: pool });
