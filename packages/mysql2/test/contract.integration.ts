import { promisify } from 'node:util';
import callbacks from 'mysql2';
import promises from 'mysql2/promise';
import { clientContract, type Harness, mariadbServer, sqlContract } from '../../sql/test/contract';
import { transactionOn } from '../../sql/test/support/borrowing';
import { deadlinePool } from '../src';
import { useMariadb } from './support/mariadb';

const server = mariadbServer(useMariadb(['max-connections=20']));

interface Flavour {
  createPool(config: object): any;
  call(target: any, method: string, ...args: unknown[]): Promise<any>;
  query(db: any, sql: string): Promise<any>;
}

const withCallback: Flavour['call'] = (target, method, ...args) =>
  promisify(target[method]).apply(target, args);

const FLAVOURS: Record<string, Flavour> = {
  'the callback pool': {
    createPool: callbacks.createPool,
    call: withCallback,
    query: (db, sql) => withCallback(db, 'query', sql),
  },
  'the callback pool of mysql2 2.0': {
    createPool: require('mysql2-oldest').createPool,
    call: withCallback,
    query: (db, sql) => withCallback(db, 'query', sql),
  },
  'the promise pool, with execute': {
    createPool: promises.createPool,
    call: (target, method) => target[method](),
    query: async (db, sql) => (await db.execute(sql))[0],
  },
};

for (const [name, { createPool, call, query }] of Object.entries(FLAVOURS)) {
  const open: Harness['open'] = ({ max, ...config }) => {
    const pool = deadlinePool(createPool({ ...config, connectionLimit: max }));
    const { _allConnections: all, _freeConnections: free } = pool.pool ?? pool;
    async function borrow() {
      const connection = await call(pool, 'getConnection');
      return {
        query: (sql: string) => query(connection, sql),
        release: () => connection.release(),
      };
    }
    return {
      query: (sql) => query(pool, sql),
      transaction: transactionOn(borrow),
      borrow,
      busy: () => all.length - free.length,
      // mysql2 rejects if it has yet to learn that the server has ended a connection.
      end: () => call(pool, 'end').catch(() => {}),
    };
  };
  sqlContract({ name, server, open });
  clientContract({ name, server, open });
}
