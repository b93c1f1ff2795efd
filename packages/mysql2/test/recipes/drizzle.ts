import { drizzle } from 'drizzle-orm/mysql2';
import { createPool } from 'mysql2/promise';
import { deadlinePool } from 'timebound/mysql2';

export const db = drizzle(deadlinePool(createPool({ uri: process.env.DATABASE_URL })));
