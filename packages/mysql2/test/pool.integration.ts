import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import mysql from 'mysql2/promise';
import { currentDeadline, withDeadline } from '../../core/src';
import { certificate } from '../../core/test/support/certificate';
import { runProgram } from '../../core/test/support/child';
import { afterTest, failureOf, recordEvents, until } from '../../core/test/support/servers';
import { outcomeOf } from '../../sql/test/contract/harness';
import { relayTo } from '../../sql/test/support/relay';
import { TestRequest } from '../../sql/test/support/request';
import { mariadbServer } from '../../sql/test/support/servers';
import { deadlinePool } from '../src';
import { note, SLEEP, useMariadb } from './support/mariadb';
import { startMariadb } from './support/mariadb-server';

const folder = mkdtempSync(path.join(tmpdir(), 'timebound-keys-'));
beforeAll(async () => {
  const { key, cert } = await certificate();
  writeFileSync(`${folder}/key`, key);
  writeFileSync(`${folder}/cert`, cert);
});
afterAll(() => rmSync(folder, { recursive: true }));

const database = useMariadb([`ssl-key=${folder}/key`, `ssl-cert=${folder}/cert`]);
const server = mariadbServer(database);

function poolOf(config: object = {}): any {
  const pool = mysql.createPool({ ...database.config, connectionLimit: 1, ...config });
  afterTest(() => pool.end().catch(() => {}));
  return deadlinePool(pool);
}

const idOf = async (db: any) => (await db.query(server.CONNECTION_ID))[0][0].id;

/** What becomes of `work`, for a request that expires once `isReady`. */
async function expiring(work: () => Promise<unknown>, isReady = database.sleepers, options = {}) {
  const request = await TestRequest.begin(options);
  const outcome = outcomeOf(request.run(work));
  await until(isReady);
  await request.expire();
  return outcome;
}

const running = (text: string) => () => database.count(`info LIKE '%${text}%'`);

describe('in time', () => {
  test('every form of query gives its result, on one connection', async () => {
    const pool = poolOf({ namedPlaceholders: true });
    const before = await idOf(pool);
    const results = await withDeadline(60_000, async () => {
      const connection = await pool.getConnection();
      const prepared = await connection.prepare('SELECT ? AS n');
      const onConnection = await Promise.all([
        connection.query('SELECT ? n', [1]),
        connection.execute('SELECT :n n', { n: 2 }),
        prepared.execute([3]),
        connection.ping().then(() => connection.query({ sql: 'SELECT ? n', values: [4] })),
      ]);
      await prepared.close();
      connection.release();
      const streamed = await pool.pool.query('SELECT 5 n').stream().toArray();
      return [...onConnection, [streamed], await pool.execute('SELECT ? n', [6])];
    });
    expect(results.map(([rows]) => Number(rows[0].n))).toEqual([1, 2, 3, 4, 5, 6]);
    expect(await idOf(pool)).toBe(before);
  });

  test('a text that cannot be prepared, or bad values, fail once and free the connection', async () => {
    const pool = poolOf();
    const callback = jest.fn();
    await withDeadline(60_000, async () => {
      pool.pool.execute('SELECT * FROM missing', callback);
      expect((await failureOf(pool.execute('SELECT ?', [undefined]))).message).toMatch('undefined');
      await pool.query('SELECT 1');
    });
    expect(callback.mock.calls.map(([error]) => error.code)).toEqual(['ER_NO_SUCH_TABLE']);
  });

  test("callbacks run in their caller's context, whoever had the connection before", async () => {
    const { pool } = poolOf();
    const user = new AsyncLocalStorage<number>();
    const seen = [60_000, 70_000, undefined].map((ms, index) => {
      const work = (deadline?: unknown) =>
        new Promise((done) => {
          const contexts: unknown[] = [];
          const look = () => contexts.push(currentDeadline() === deadline && user.getStore());
          pool.getConnection((_error: unknown, connection: any) => {
            look();
            connection.execute('SELECT 1', () => {
              look();
              connection.release();
              pool.query('WRONG', () => (look(), done(contexts)));
            });
          });
        });
      return user.run(index, () => (ms ? withDeadline(ms, work) : work()));
    });
    expect(await Promise.all(seen)).toEqual([0, 1, 2].map((index) => [index, index, index]));
  });

  test("a 'connection' listener's statements go first", async () => {
    const pool = poolOf();
    pool.pool.on('connection', (connection: any) => connection.query("SET @a = 'first'"));
    const [rows] = await withDeadline<any>(60_000, () => pool.query('SELECT @a a'));
    expect(rows).toEqual([{ a: 'first' }]);
  });

  test('execute on a closed connection fails through its callback, and returns its command', async () => {
    const { connection } = await poolOf().getConnection();
    const callback = jest.fn();
    connection.destroy();
    expect(connection.execute('SELECT 1', callback).sql).toBe('SELECT 1');
    expect(callback.mock.calls[0][0].message).toMatch('closed state');
  });

  test('pool.end() lets the statements that wait on a connection finish', async () => {
    const pool = poolOf();
    await withDeadline(60_000, async () => {
      const connection = await pool.getConnection();
      for (const text of ['a', 'b', 'c']) void connection.query(note(text));
      await pool.end();
    });
    expect(await database.notes()).toEqual(['a', 'b', 'c']);
  });
});

test.each(['DO 1', 'SELECT 1', 'SELECT ?'])(
  'the query after an execute of %s with surplus parameters is cancelled at its deadline',
  async (sql) => {
    const pool = poolOf();
    const error = await withDeadline(60_000, () => failureOf(pool.execute(sql, [1, 2])));
    expect(error.message).toMatch('Too many bind parameters');

    const outcome = await expiring(() => pool.query(SLEEP));

    expect(outcome).toBe('stopped');
    expect(await database.sleepers()).toBe(0);
  },
);

describe('a command with no callback and no listener', () => {
  /** What `send` leaves in a transaction, once its connection has reported an error. */
  async function errorOf(send: (connection: any) => unknown) {
    const pool = poolOf();
    const error = await withDeadline<any>(60_000, async () => {
      const lent = await pool.getConnection();
      await lent.query('BEGIN');
      await lent.query(note('half'));
      const reported = once(lent.connection, 'error');
      await send(lent.connection);
      return (await reported)[0];
    });
    await pool.query('SELECT 1');
    return [error.message, await database.notes()];
  }

  test('closes its connection when it fails, as in plain mysql2, so that no COMMIT follows', async () => {
    const outcome = await errorOf((connection) => {
      connection.query('INSERT INTO missing VALUES (1)');
      connection.commit();
    });
    expect(outcome).toEqual([expect.stringContaining("'test.missing' doesn't exist"), []]);
  });

  test('raises nothing more if it is waiting when its connection is lost', async () => {
    const outcome = await errorOf(async (connection) => {
      const prepared = await connection.promise().prepare('DO 1');
      connection.query('DO 1', () => {});
      connection.rollback();
      prepared.statement.close();
      connection.stream.destroy(new Error('Reset'));
    });
    expect(outcome).toEqual(['Reset', []]);
  });
});

describe('behind a statement whose connection has to be closed', () => {
  /** Asks `ask` while a CALL hangs, and gives what it is told once the CALL is given up. */
  async function behindCall(ask: (pool: any, connection: any) => Promise<unknown>) {
    await database.rows('CREATE OR REPLACE PROCEDURE hang() DO SLEEP(30)');
    afterTest(server.disconnectAll);
    const pool = poolOf();
    const request = await TestRequest.begin({ graceMs: 1 });
    const connection = await request.run<any>(() => pool.getConnection());
    const call = outcomeOf(request.run(() => connection.query('CALL hang()')));
    await until(database.sleepers);
    const asked = outcomeOf(request.run(() => ask(pool, connection)));
    await request.expire();
    expect(await call).toBe('unknown');
    return asked;
  }

  test('a ping fails', async () => {
    expect(await behindCall((_pool, connection) => connection.ping())).toMatch('closed state');
  });

  test.each([0, 1])('pool.end() succeeds, with %i more statements waiting', async (waiting) => {
    const outcome = await behindCall((pool, connection) => {
      if (waiting) connection.query('DO 1').catch(() => {});
      return pool.end();
    });
    expect(outcome).toBe('done');
  });
});

test('a lock that a stored function took is not passed on with its connection', async () => {
  await database.rows("CREATE OR REPLACE FUNCTION take() RETURNS int RETURN GET_LOCK('job', 0)");
  const pool = poolOf();
  async function work() {
    const connection = await pool.getConnection();
    for (const sql of ['BEGIN', 'SELECT take()']) await connection.query(sql);
    await connection.query(SLEEP).finally(() => connection.release());
  }
  expect(await expiring(work)).toBe('stopped');
  expect(
    (await pool.query("SELECT IS_USED_LOCK('job') = CONNECTION_ID() held"))[0][0].held,
  ).toBeFalsy();
});

describe("the pool's own rules for waits", () => {
  test.each([
    [{ waitForConnections: false }, ['No connections available.', 'No connections available.']],
    [{ queueLimit: 1 }, ['served', 'Queue limit reached.']],
  ])('hold with %j', async (config, expected) => {
    const pool = poolOf(config);
    const holder = await pool.getConnection();
    const wait = () =>
      pool.query('SELECT 1').then(
        () => 'served',
        (error: Error) => error.message,
      );
    const outcomes = Promise.all([wait(), wait()]);
    holder.release();
    expect(await outcomes).toEqual(expected);
  });

  test('report a full queue asynchronously and with the same error as a plain pool', async () => {
    const config = { ...database.config, connectionLimit: 1, queueLimit: 1 };
    const plainPool = mysql.createPool(config);
    afterTest(() => plainPool.end());
    async function overflowQueue(pool: any) {
      const holder = await pool.getConnection();
      const queuedQuery = pool.query('SELECT 1');
      const [{ code, message }] = await once(pool.pool.query('SELECT 1'), 'error');
      holder.release();
      await queuedQuery;
      return { code, message };
    }

    const expected = await overflowQueue(plainPool);

    expect(expected.code).toBe('POOL_ENQUEUELIMIT');
    expect(await overflowQueue(poolOf(config))).toEqual(expected);
  });

  test('tell a waiter that the pool has ended', async () => {
    const pool = poolOf();
    await pool.getConnection();
    const enqueued = once(pool.pool, 'enqueue');
    const failure = failureOf(pool.query('SELECT 1'));
    await Promise.all([enqueued, pool.end()]);
    expect((await failure).message).toBe('Pool is closed.');
  });

  test.each([{ resetOnRelease: true }, { connectionLimit: 0 }])(
    'serve all, with %j',
    async (config) => {
      const pool = poolOf(config);
      const queries = [1, 2, 3].map(() => withDeadline<any>(60_000, () => pool.query('SELECT 1')));
      expect(await Promise.all(queries)).toHaveLength(3);
    },
  );

  test.each(['destroy', 'releaseConnection'])('free a place at %s()', async (method) => {
    const pool = poolOf();
    const { connection } = await withDeadline<any>(60_000, () => pool.getConnection());
    const next = idOf(pool);
    if (method === 'destroy') connection.destroy();
    else pool.pool.releaseConnection(connection);
    expect((await next) === connection.threadId).toBe(method !== 'destroy');
  });
});

describe('a KILL', () => {
  test.each<[string, () => object]>([
    ['a Unix socket', () => ({ socketPath: database.socketPath })],
    ['TLS', () => ({ ssl: { rejectUnauthorized: false } })],
    ['compression', () => ({ compress: true })],
    ['rows of other shapes', () => ({ rowsAsArray: true, typeCast: () => Math.random() })],
  ])('works with %s, and makes no write assumed', async (_name, config) => {
    const pool = poolOf(config());
    const work = () => pool.query(SLEEP).catch(() => pool.query(note('late')));
    expect(await expiring(work, database.sleepers, { method: 'POST' })).toBe('stopped');
    expect(await database.sleepers()).toBe(0);
  });

  test.each([
    "SELECT GET_LOCK('taken', 30) AS got",
    "DO GET_LOCK('taken', 30)",
    "SELECT BENCHMARK(1e10, GET_LOCK('taken', 30))",
  ])('never lets %s seem to have finished', async (sql) => {
    await database.rows("DO GET_LOCK('taken', 1)");
    afterTest(() => database.rows("DO RELEASE_LOCK('taken')"));
    const pool = poolOf();
    const isWaiting = () => database.count("state = 'User lock'");
    expect(await expiring(() => pool.query(sql), isWaiting)).toBe('stopped');
  });

  test('ends an execute that is still being prepared, which then never runs', async () => {
    const pool = poolOf();
    await pool.query('SELECT 1');
    await database.rows('LOCK TABLES notes WRITE');
    const outcome = await expiring(() => pool.execute('SELECT * FROM notes'), server.stalled);
    const left = await server.stalled();
    await database.rows('UNLOCK TABLES');
    expect([outcome, left]).toEqual(['stopped', 0]);
  });

  test("is sent for mysql2's timeout too, with mysql2's error", async () => {
    const pool = poolOf();
    const error = await failureOf(
      withDeadline(60_000, () => pool.query({ sql: SLEEP, timeout: 50 })),
    );
    expect(error.code).toBe('PROTOCOL_SEQUENCE_TIMEOUT');
    await pool.query('SELECT 1');
    await database.sleepGoneAt();
  });

  test("leaves the connection to its borrower after mysql2's timeout", async () => {
    const [rows] = await withDeadline(60_000, async () => {
      const connection = await poolOf().getConnection();
      await failureOf(connection.query({ sql: SLEEP, timeout: 50 }));
      return connection.query('SELECT 1 AS n').finally(() => connection.release());
    });
    expect(rows).toEqual([{ n: 1 }]);
  });

  test('is not sent to another server behind the same address', async () => {
    const other = await startMariadb();
    afterTest(other.stop);
    afterTest(server.disconnectAll);
    const relay = await relayTo(database.config.port);
    const pool = poolOf({ port: relay.port });
    await pool.query('SELECT 1');
    relay.target = other.config.port;
    expect([await expiring(() => pool.query(SLEEP)), relay.cancels]).toEqual(['unknown', 0]);
  }, 60_000);

  test('leaves no connection of its own behind', async () => {
    const pool = poolOf();
    await expiring(() => pool.query(SLEEP));
    await pool.end();
    await until(async () => (await database.count('true')) === 0);
  });
});

describe('a stream', () => {
  const ENDLESS = 'SELECT seq FROM seq_1_to_1000000000';

  test.each([
    ['that waits for the server', SLEEP, (done: () => void) => done()],
    ['whose reader has paused', ENDLESS, () => {}],
  ])('%s fails at expiry, and frees its connection', async (_name, sql, write) => {
    const pool = poolOf();
    const sink = new Writable({ objectMode: true, write: (_row, _encoding, done) => write(done) });
    const work = () => pipeline(pool.pool.query(sql).stream(), sink);
    const isRunning = running(sql.slice(7, 12));
    expect(await expiring(work, isRunning)).toBe('stopped');
    await pool.query('SELECT 1');
    await until(async () => !(await isRunning()));
  });

  test('is not sent after expiry', async () => {
    const request = await TestRequest.begin();
    const { connection } = await request.run<any>(() => poolOf().getConnection());
    await request.expire();
    const stream = request.run(() => connection.query(`${note('late')} RETURNING text`).stream());
    expect([await outcomeOf(stream.toArray()), await database.notes()]).toEqual(['stopped', []]);
  });

  test('that nobody listens to does not end the process', async () => {
    const args = [`${database.config.port}`];
    const program = runProgram(path.join(__dirname, 'programs/unheard.ts'), args);
    expect(await program.firstLine()).toBe('alive');
  });
});

describe('what MySQL commits by itself', () => {
  /** The kind of write that a POST has under way after `statements`, and what becomes of one more. */
  async function after(statements: string[]) {
    const pool = poolOf();
    const events = recordEvents();
    const request = await TestRequest.begin({ method: 'POST' });
    const connection = await request.run<any>(() => pool.getConnection());
    for (const sql of statements) await request.run(() => connection.query(sql));
    await request.expire();
    const outcome = await outcomeOf(request.run(() => connection.query('COMMIT')));
    connection.release();
    return [events.find(({ type }) => type === 'request.expired').write, outcome];
  }

  beforeEach(() => database.rows('CREATE OR REPLACE TABLE plain (text text) ENGINE = MyISAM'));

  test.each([
    ['DDL', 'CREATE OR REPLACE TABLE made (n int)'],
    ['a second BEGIN', 'BEGIN'],
    ['LOCK TABLES', 'LOCK TABLES notes READ'],
    ['a change to a table without transactions', "INSERT INTO `plain` VALUES ('a')"],
  ])('is a write, though in a transaction: %s', async (_name, sql) => {
    expect(await after(['BEGIN', note('first'), sql])).toEqual(['seen', 'done']);
    expect(await database.notes()).toEqual(['first']);
  });

  test.each<[string, string[]]>([
    ['on the server', [note('first')]],
    ['by a statement', ['SET autocommit = 0', note('first')]],
  ])('is nothing with autocommit off %s', async (how, statements) => {
    await database.rows(`SET GLOBAL autocommit = ${how === 'on the server' ? 0 : 1}`);
    afterTest(() => database.rows('SET GLOBAL autocommit = 1'));
    expect(await after(statements)).toEqual([undefined, 'stopped']);
    await until(server.isUnlocked);
    expect(await database.notes()).toEqual([]);
  });

  test.each([
    ['would commit fails', [], 'stopped'],
    ['follows a ROLLBACK succeeds', ['ROLLBACK'], 'done'],
  ])('after a stop, an UNLOCK TABLES that %s', async (_name, before, expected) => {
    const request = await TestRequest.begin({ method: 'POST' });
    const connection = await request.run<any>(() => poolOf().getConnection());
    const run = (sql: string) => request.run<any>(() => connection.query(sql));
    for (const sql of ['SET autocommit = 0', 'LOCK TABLES notes WRITE', note('a')]) await run(sql);
    await request.expire();
    for (const sql of before) await run(sql);
    expect([await outcomeOf(run('UNLOCK TABLES')), await database.notes()]).toEqual([expected, []]);
  });

  test('DDL is not killed, which would lose the table that it replaces', async () => {
    const pool = poolOf();
    const work = () => pool.query("CREATE OR REPLACE TABLE notes SELECT 'new' text, SLEEP(0.3) n");
    expect([await expiring(work), await database.notes()]).toEqual(['done', ['new']]);
  });

  test.each([
    ['is stopped', ['next']],
    ['commits', ['a', 'next']],
  ])('a request that turns autocommit off through the pool, and %s', async (ending, notes) => {
    const pool = poolOf();
    const request = await TestRequest.begin();
    const run = (sql: string) => outcomeOf(request.run(() => pool.query(sql)));
    for (const sql of ['SET autocommit = 0', note('a')]) await run(sql);
    if (ending === 'commits') await run('COMMIT');
    await request.expire();
    expect(await run('SET autocommit = 1')).toBe('stopped');

    await pool.query(note('next'));
    expect(await server.notes()).toEqual(notes);
  });

  test('with autocommit off, a connection that has only read is used again', async () => {
    const pool = poolOf();
    pool.pool.on('connection', (connection: any) => connection.query('SET autocommit = 0'));
    const before = await idOf(pool);
    await withDeadline(60_000, () => pool.query('SELECT * FROM notes'));
    expect(await idOf(pool)).toBe(before);
  });

  test('with autocommit off, a query is still killed after one that was never sent', async () => {
    const pool = poolOf();
    pool.pool.on('connection', (connection: any) => connection.query('SET autocommit = 0'));
    const request = await TestRequest.begin();
    const connection = await request.run<any>(() => pool.getConnection());
    await request.expire();
    await request.run(() =>
      outcomeOf(connection.query('SELECT 1')).then(() => connection.release()),
    );

    expect(await expiring(() => pool.query(SLEEP))).toBe('stopped');
  });

  test('a text of several writes is not killed between them', async () => {
    const pool = poolOf({ multipleStatements: true });
    const work = () => pool.query(`${note('a')}; DO SLEEP(0.3); ${note('b')}`);
    const hasBegun = async () => (await database.notes()).length;
    expect([await expiring(work, hasBegun), await database.notes()]).toEqual(['done', ['a', 'b']]);
  });

  test('a text of several reads is killed, and none of it is returned', async () => {
    const pool = poolOf({ multipleStatements: true });
    expect(await expiring(() => pool.query(`SELECT 1; ${SLEEP}; SELECT 2`))).toBe('stopped');
  });

  test('a change to a new table without transactions is not killed half-way', async () => {
    const pool = poolOf();
    await pool.query('CREATE OR REPLACE TABLE fresh ENGINE = MyISAM SELECT 0 n FROM seq_1_to_3');
    const work = () => pool.query('UPDATE fresh SET n = 1 + SLEEP(0.15)');
    expect(await expiring(work)).toBe('done');
    expect(await database.rows('SELECT DISTINCT n FROM fresh')).toEqual([{ n: 1 }]);
  });
});
