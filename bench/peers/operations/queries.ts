// A query that succeeds, made for a request on a pool with a connection free.

import { Pool, type QueryConfig } from 'pg';
import { deadlinePool } from 'timebound/pg';
import { memoryPostgres } from '../../lib/in-memory';
import { type Ambient, ambient } from '../hand-written';
import { type Batch, inRequest, inTurn, type Operation } from './operation';

export const query: Operation = {
  perTurn: 96,
  prepare(peer): Batch {
    const plain = new Pool({ user: 'bench', ssl: false, stream: memoryPostgres });
    const pool = peer === 'timebound' ? deadlinePool(plain) : plain;
    const text = 'SELECT name FROM items WHERE id = 7';
    return inRequest(
      peer,
      inTurn(() => pool.query(peer === 'hand-written' ? limited(text) : text)),
    );
  },
};

/** pg stops waiting at `query_timeout`. Nothing limits the wait for a connection, or tells the server. */
function limited(text: string): QueryConfig & { query_timeout: number } {
  const { endsAt, signal } = ambient.getStore() as Ambient;
  signal.throwIfAborted();
  return { text, query_timeout: Math.max(endsAt - Date.now(), 1) };
}
