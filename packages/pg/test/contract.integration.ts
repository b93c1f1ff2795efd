import { clientContract, type Harness, postgresServer, sqlContract } from '../../sql/test/contract';
import { transactionOn } from '../../sql/test/support/borrowing';
import { deadlinePool } from '../src';
import { usePostgres, VERSIONS } from './support/postgres';

const server = postgresServer(usePostgres(['max_connections=20']));

for (const [name, { Pool }] of VERSIONS) {
  const open: Harness['open'] = (config) => {
    const pool = deadlinePool(new Pool(config));
    // pg asks this of every app: without it, a lost connection ends the process.
    pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));
    const queryOn = (db: any) => async (sql: string) => (await db.query(sql)).rows;
    async function borrow() {
      const client = await pool.connect();
      return { query: queryOn(client), release: () => client.release() };
    }
    return {
      query: queryOn(pool),
      transaction: transactionOn(borrow),
      borrow,
      busy: () => pool.totalCount - pool.idleCount,
      end: () => pool.end(),
    };
  };
  sqlContract({ name, server, open });
  clientContract({ name, server, open });
  if (name !== 'the newest pg') continue;
  const pipelined = (config) => open({ ...config, pipeline: true });
  clientContract({ name: `${name}, in pipeline mode`, server, open: pipelined });
}
