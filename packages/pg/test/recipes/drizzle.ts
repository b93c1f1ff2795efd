import { drizzle } from 'drizzle-orm/node-postgres';
import { Pool } from 'pg';
import { deadlinePool } from 'timebound/pg';

export const db = drizzle(deadlinePool(new Pool()));
