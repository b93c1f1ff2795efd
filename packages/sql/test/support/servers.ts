import mysql from 'mysql2/promise';
import pg from 'pg';
import { readsConnection } from '../../../core/src/resource';
import * as mariadb from '../../../mysql2/test/support/mariadb';
import * as postgres from '../../../pg/test/support/postgres';

/** A database as the contract needs it: its words for a few statements, and a view from outside. */
export interface Server {
  service: string;
  /** Its port is known once the tests have begun. */
  config: { host: string; port: number; user: string; database: string };
  SLEEP: string;
  /** Gives one row, whose `id` names the connection. */
  CONNECTION_ID: string;
  /** Leaves something on the connection, takes it away again, and gives it as `value`. */
  setting: { set: string; unset: string; read: string };
  /** Creates `place_order(text)`, which inserts a note. */
  CREATE_FUNCTION: string;
  /** Creates `two_steps()`: a note, a commit, a sleep of 0.3 s, and another note. */
  CREATE_PROCEDURE: string;
  /** Gives one row, whose `cut` is 0 unless the sleep was cut short. */
  nap(seconds: number): string;
  slowNote(text: string, seconds: number): string;

  /** Runs `sql` on a connection of no pool. */
  run(sql: string): Promise<unknown>;
  notes(): Promise<string[]>;
  sleepers(): Promise<number>;
  /** Whether nobody holds a lock on a row of `notes`. */
  isUnlocked(): Promise<boolean>;
  /** Holds up every write to `notes`, until the function that it gives is called. */
  stall(): Promise<() => Promise<unknown>>;
  /** How many statements are held up by that. */
  stalled(): Promise<number>;
  /** Takes every connection that the server has room for, until the same. */
  fill(): Promise<() => Promise<unknown>>;
  /** Ends every other connection. */
  disconnectAll(): Promise<unknown>;
  restart(): Promise<void>;
}

export const note = (text: string) => `INSERT INTO notes (text) VALUES ('${text}')`;

async function fillWith(connect: () => Promise<{ end(): Promise<unknown> }>) {
  const connections: Array<{ end(): Promise<unknown> }> = [];
  for (;;) {
    try {
      connections.push(await connect());
    } catch (error: any) {
      if (!/too many|reserved/i.test(error.message)) throw error;
      return () => Promise.all(connections.splice(0).map((connection) => connection.end()));
    }
  }
}

// In both, the observer stands for another process, whose bytes would make no write assumed in this one.

export function postgresServer(database: ReturnType<typeof postgres.usePostgres>): Server {
  beforeEach(() => readsConnection((database.observer as any).connection.stream));
  const run = (sql: string) => database.observer.query(sql);
  return {
    service: 'postgres',
    config: database.config,
    SLEEP: 'SELECT 1 AS slept FROM pg_sleep(30)',
    CONNECTION_ID: 'SELECT pg_backend_pid() AS id',
    setting: {
      set: "SET application_name = 'set'",
      unset: 'RESET application_name',
      read: "SELECT current_setting('application_name') AS value",
    },
    CREATE_FUNCTION: `CREATE OR REPLACE FUNCTION place_order(text) RETURNS int LANGUAGE sql
       AS 'INSERT INTO notes VALUES ($1) RETURNING 1'`,
    CREATE_PROCEDURE: `CREATE OR REPLACE PROCEDURE two_steps() LANGUAGE plpgsql
       AS $$ BEGIN ${note('first')}; COMMIT; PERFORM pg_sleep(0.3); ${note('second')}; END $$`,
    nap: (seconds) => `SELECT 0 AS cut FROM pg_sleep(${seconds})`,
    slowNote: postgres.slowNote,
    run,
    notes: database.notes,
    sleepers: database.sleepers,
    isUnlocked: () => database.canLock('SELECT FROM notes FOR UPDATE'),
    stall: () => run('BEGIN; LOCK notes IN SHARE MODE').then(() => () => run('COMMIT')),
    stalled: async () => (await run('SELECT FROM pg_locks WHERE NOT granted')).rows.length,
    fill: () =>
      fillWith(async () => {
        const client = new pg.Client(database.config);
        await client.connect();
        return client;
      }),
    disconnectAll: () =>
      run(`SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
           WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`),
    restart: database.restart,
  };
}

export function mariadbServer(database: ReturnType<typeof mariadb.useMariadb>): Server {
  beforeEach(() => readsConnection((database.observer as any).connection.stream));
  const run = database.rows;
  return {
    service: 'mysql',
    config: database.config,
    SLEEP: mariadb.SLEEP,
    CONNECTION_ID: 'SELECT CONNECTION_ID() AS id',
    setting: { set: "SET @a = 'set'", unset: 'SET @a = NULL', read: 'SELECT @a AS value' },
    CREATE_FUNCTION: `CREATE OR REPLACE FUNCTION place_order(item text) RETURNS int
       BEGIN INSERT INTO notes VALUES (item); RETURN 1; END`,
    CREATE_PROCEDURE: `CREATE OR REPLACE PROCEDURE two_steps()
       BEGIN ${note('first')}; COMMIT; DO SLEEP(0.3); ${note('second')}; END`,
    nap: (seconds) => `SELECT SLEEP(${seconds}) AS cut`,
    slowNote: mariadb.slowNote,
    run,
    notes: database.notes,
    sleepers: database.sleepers,
    isUnlocked: () =>
      run('SELECT * FROM notes FOR UPDATE NOWAIT').then(
        () => true,
        (error) => (error.errno === 1205 ? false : Promise.reject(error)),
      ),
    stall: () => run('LOCK TABLES notes READ').then(() => () => run('UNLOCK TABLES')),
    stalled: () => database.count("state LIKE 'Waiting for table%'"),
    fill: () => fillWith(() => mysql.createConnection(database.config)),
    async disconnectAll() {
      const rows = await run(`SELECT id FROM information_schema.processlist
                              WHERE id <> CONNECTION_ID() AND user <> 'system user'`);
      // One may have ended by itself in the meantime.
      for (const { id } of rows) await run(`KILL ${id}`).catch(() => {});
    },
    restart: database.restart,
  };
}
