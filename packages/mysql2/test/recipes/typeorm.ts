import type { Pool } from 'mysql2';
import { deadlinePool } from 'timebound/mysql2';
import { DataSource } from 'typeorm';

export async function connect(): Promise<DataSource> {
  const db = await new DataSource({ type: 'mysql', url: process.env.DATABASE_URL }).initialize();
  if ('pool' in db.driver) deadlinePool(db.driver.pool as Pool);
  return db;
}
