import { QueryTypes, Sequelize } from 'sequelize';
import { useMariadb } from '../../mysql2/test/support/mariadb';
import { usePostgres } from '../../pg/test/support/postgres';
import { fallbackContract, mariadbServer, postgresServer } from '../../sql/test/contract';
import { deadlineSequelize } from '../src';

const SERVERS = { postgres: postgresServer(usePostgres()), mysql: mariadbServer(useMariadb()) };

// Sequelize warns when a COMMIT fails.
beforeAll(() => void jest.spyOn(console, 'warn').mockImplementation(() => {}));

for (const [dialect, server] of Object.entries(SERVERS)) {
  fallbackContract({
    name: `Sequelize on ${dialect}`,
    server,
    open({ user, max, ...config }) {
      const options: any = { ...config, username: user, dialect, logging: false, pool: { max } };
      const db = deadlineSequelize(new Sequelize(options));
      const createQuery = (transaction?: any) => (sql: string) =>
        db.query(sql, { transaction, type: /^SELECT/.test(sql) ? QueryTypes.SELECT : undefined });
      return {
        query: createQuery(),
        transaction: (work) => db.transaction((transaction) => work(createQuery(transaction))),
        busy: () => (db.connectionManager as any).pool.using,
        end: () => db.close(),
      };
    },
  });
}
