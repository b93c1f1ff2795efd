import type { Pool } from 'pg';
import { deadlinePool } from 'timebound/pg';
import { DataSource } from 'typeorm';

export async function connect(): Promise<DataSource> {
  const db = await new DataSource({ type: 'postgres' }).initialize();
  if ('master' in db.driver) deadlinePool(db.driver.master as Pool);
  return db;
}
