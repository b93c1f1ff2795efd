import { rejects } from 'node:assert';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import pg from 'pg';
import { isDeadlineExceeded, withDeadline } from 'timebound';
import { deadlinePool } from 'timebound/pg';

async function main(): Promise<void> {
  const silent = createServer().listen(0, '127.0.0.1');
  await once(silent, 'listening');
  const { port } = silent.address() as AddressInfo;
  const pool: pg.Pool = deadlinePool(new pg.Pool({ host: '127.0.0.1', port, user: 'nobody' }));

  let query: Promise<unknown> = Promise.resolve();
  await withDeadline(100, () => (query = pool.query('SELECT 1'))).catch(() => {});
  // Plain pg would wait for this server forever.
  await rejects(query, isDeadlineExceeded);
  process.stdout.write('ok\n', () => process.exit());
}

void main();
