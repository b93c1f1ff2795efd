import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import pg from 'pg';
import { certificate } from '../../../core/test/support/certificate';
import { findProgram, freePort } from '../../../core/test/support/programs';
import { afterTest, until } from '../../../core/test/support/servers';
import { deadlinePool } from '../../src';

/** For `describe.each`: the two ends of the peer range. */
export const VERSIONS: Array<[string, typeof pg]> = [
  ['the newest pg', pg],
  ['pg 8.8', require('pg8.8')],
];

export const SLEEP = 'SELECT pg_sleep(30)';
export const note = (text: string) => `INSERT INTO notes VALUES ('${text}')`;
export const slowNote = (text: string, seconds: number) =>
  `INSERT INTO notes SELECT '${text}' FROM pg_sleep(${seconds})`;
export const backendOf = async (db: any) =>
  (await db.query('SELECT pg_backend_pid() pid')).rows[0].pid;

/** The arguments with which `start` calls back. */
export const called = (start: (callback: (...args: any[]) => void) => void) =>
  new Promise<any[]>((resolve) => start((...args) => resolve(args)));

/** PostgreSQL and PgBouncer refuse to run as root. */
export function unprivileged() {
  if (process.getuid?.() !== 0) return undefined;
  const id = (flag: string) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return { uid: id('-u'), gid: id('-g') };
}

/**
 * Runs a PostgreSQL server for the tests of one file, on loopback, a Unix socket and TLS. Each test
 * starts with an empty table `notes (text text)`.
 */
export function usePostgres(settings: string[] = []) {
  let folder: string | undefined;
  let launch: () => Promise<void>;
  let stop: (() => Promise<unknown>) | undefined;

  const database = {
    config: { host: '127.0.0.1', port: 0, user: 'postgres', database: 'postgres' },
    socketFolder: '',
    /** A connection that timebound has no part in, from which to see what really happened. */
    observer: undefined as unknown as pg.Client,

    /** A pool under test. Ending it afterwards hangs if a client has leaked. */
    pool(config: object = {}, { Pool } = pg) {
      const pool = deadlinePool(new Pool({ ...database.config, ...config }));
      afterTest(() => pool.ending || pool.end());
      return pool;
    },

    async notes() {
      const { rows } = await database.observer.query('SELECT text FROM notes ORDER BY text');
      return rows.map((row) => row.text);
    },

    /** How many other connections match `condition` in `pg_stat_activity`. */
    async count(condition: string) {
      const { rows } = await database.observer.query(
        `SELECT FROM pg_stat_activity
         WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND ${condition}`,
      );
      return rows.length;
    },

    sleepers: () => database.count("wait_event = 'PgSleep'"),

    /** Whether another connection could take the lock that `sql` asks for without waiting. */
    async canLock(sql: string) {
      try {
        await database.observer.query(`SET LOCAL lock_timeout = 1; ${sql}`);
        return true;
      } catch (error: any) {
        if (error.code === '55P03') return false;
        throw error;
      }
    },

    /** Ends the server as a crash would, and starts it again with a new `observer`. */
    async restart() {
      await database.observer.end();
      await stop?.();
      await launch();
    },

    /** The moment by which no connection is running a `pg_sleep`. */
    async sleepGoneAt() {
      const running = "state = 'active' AND query LIKE '%pg_sleep%'";
      await until(async () => (await database.count(running)) === 0);
      return performance.now();
    },
  };

  beforeAll(async () => {
    const [initdb, postgres] = ['initdb', 'postgres'].map((n) => findProgram(n, 'postgresql'));
    const user = unprivileged();
    const home = (folder = mkdtempSync(path.join(tmpdir(), 'timebound-pg-')));
    const data = path.join(home, 'data');
    if (user) chownSync(home, user.uid, user.gid);
    const options = { ...user, cwd: home };
    execFileSync(
      initdb,
      ['-D', data, '-U', 'postgres', '-A', 'trust', '-N', '--no-locale'],
      options,
    );

    const { key, cert } = await certificate();
    for (const [name, pem] of Object.entries({ 'server.key': key, 'server.crt': cert })) {
      writeFileSync(path.join(data, name), pem, { mode: 0o600 });
      if (user) chownSync(path.join(data, name), user.uid, user.gid);
    }

    const port = await freePort();
    const args = ['-D', data, '-h', '127.0.0.1', '-p', `${port}`, '-k', home, '-l', '-F'];
    args.push(...settings.flatMap((setting) => ['-c', setting]));
    database.config.port = port;
    database.socketFolder = home;

    launch = async () => {
      const server = spawn(postgres, args, { ...options, stdio: ['ignore', 'ignore', 'pipe'] });
      const exited = once(server, 'exit');
      stop = () => (server.kill('SIGQUIT'), exited);
      let log = '';
      server.stderr.on('data', (chunk) => (log = (log + chunk).slice(-4000)));
      await until(() => {
        if (server.exitCode !== null) throw new Error(`PostgreSQL did not start:\n${log}`);
        return log.includes('ready to accept connections');
      }, 30_000);
      database.observer = new pg.Client(database.config);
      await database.observer.connect();
    };
    await launch();
  }, 60_000);

  beforeEach(() =>
    database.observer.query('DROP TABLE IF EXISTS notes; CREATE TABLE notes (text text)'),
  );

  afterAll(async () => {
    await database.observer?.end();
    await stop?.();
    if (folder) rmSync(folder, { recursive: true, force: true });
  });

  return database;
}
