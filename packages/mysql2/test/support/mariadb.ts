import mysql from 'mysql2/promise';
import { until } from '../../../core/test/support/servers';
import { type MariadbServer, startMariadb } from './mariadb-server';

export const SLEEP = 'SELECT SLEEP(30)';
export const note = (text: string) => `INSERT INTO notes VALUES ('${text}')`;
export const slowNote = (text: string, seconds: number) =>
  `INSERT INTO notes SELECT '${text}' FROM (SELECT SLEEP(${seconds})) pause`;

/**
 * Runs a MariaDB server for the tests of one file, on loopback and a Unix socket. Each test starts
 * with an empty InnoDB table `notes (text text)`.
 */
export function useMariadb(settings: string[] = []) {
  let server: MariadbServer | undefined;

  async function observe() {
    database.observer = await mysql.createConnection(database.config);
    // A test may crash the server under it.
    database.observer.on('error', () => {});
  }

  const database = {
    config: { host: '127.0.0.1', port: 0, user: 'root', database: 'test' },
    socketPath: '',
    /** A connection of no pool, from which to see what really happened. */
    observer: undefined as unknown as mysql.Connection,

    async rows(sql: string, values?: any[]) {
      const [rows] = await database.observer.query(sql, values);
      return rows as any[];
    },

    async notes() {
      const rows = await database.rows('SELECT text FROM notes ORDER BY text');
      return rows.map((row) => row.text);
    },

    /** How many other connections match `condition` in `information_schema.processlist`. */
    async count(condition: string) {
      const rows = await database.rows(
        `SELECT id FROM information_schema.processlist
         WHERE id <> CONNECTION_ID() AND user <> 'system user' AND ${condition}`,
      );
      return rows.length;
    },

    sleepers: () => database.count("state = 'User sleep'"),

    /** The moment by which no connection is running a `SLEEP()`. */
    async sleepGoneAt() {
      await until(async () => (await database.count("info LIKE '%SLEEP(%'")) === 0);
      return performance.now();
    },

    /** Ends the server as a crash would. The test must `restart()` it. */
    crash: () => server!.crash(),

    /** Crashes the server if it is running, and starts it again with a new `observer`. */
    async restart() {
      database.observer.destroy();
      await server!.restart();
      await observe();
    },
  };

  beforeAll(async () => {
    server = await startMariadb(settings);
    database.config.port = server.config.port;
    database.socketPath = server.socketPath;
    await observe();
  }, 60_000);

  beforeEach(async () => {
    await database.observer.query('CREATE OR REPLACE TABLE notes (text text)');
  });

  afterAll(async () => {
    database.observer?.destroy();
    await server?.stop();
  });

  return database;
}
