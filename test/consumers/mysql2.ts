import { rejects } from 'node:assert';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import callbacks from 'mysql2';
import promises from 'mysql2/promise';
import { isDeadlineExceeded, withDeadline } from 'timebound';
import { deadlinePool } from 'timebound/mysql2';

async function main(): Promise<void> {
  const silent = createServer().listen(0, '127.0.0.1');
  await once(silent, 'listening');
  const { port } = silent.address() as AddressInfo;
  const config = { host: '127.0.0.1', port, connectTimeout: 0 };
  const ofCallbacks: callbacks.Pool = deadlinePool(callbacks.createPool(config));
  const ofPromises: promises.Pool = deadlinePool(promises.createPool(config));

  for (const pool of [ofCallbacks.promise(), ofPromises]) {
    let query: Promise<unknown> = Promise.resolve();
    await withDeadline(100, () => (query = pool.query('SELECT 1'))).catch(() => {});
    // Plain mysql2 would wait for this server forever.
    await rejects(query, isDeadlineExceeded);
  }
  process.stdout.write('ok\n', () => process.exit());
}

void main();
