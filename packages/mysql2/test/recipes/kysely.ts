import { Kysely, MysqlDialect } from 'kysely';
import { createPool } from 'mysql2';
import { deadlinePool } from 'timebound/mysql2';

const pool = deadlinePool(createPool({ uri: process.env.DATABASE_URL }));
export const db = new Kysely({ dialect: new MysqlDialect({ pool }) });
