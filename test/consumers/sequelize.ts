import { rejects } from 'node:assert';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { Sequelize } from 'sequelize';
import { isDeadlineExceeded, withDeadline } from 'timebound';
import { deadlineSequelize } from 'timebound/sequelize';

async function main(): Promise<void> {
  const silent = createServer().listen(0, '127.0.0.1');
  await once(silent, 'listening');
  const { port } = silent.address() as AddressInfo;
  const sequelize: Sequelize = deadlineSequelize(
    new Sequelize({ dialect: 'mysql', host: '127.0.0.1', port, logging: false }),
  );

  let query: Promise<unknown> = Promise.resolve();
  await withDeadline(100, () => (query = sequelize.query('SELECT 1'))).catch(() => {});
  // Plain Sequelize would fail much later, with an error of its own.
  await rejects(query, isDeadlineExceeded);
  process.stdout.write('ok\n', () => process.exit());
}

void main();
