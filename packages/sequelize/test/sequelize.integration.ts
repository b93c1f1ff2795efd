// What is particular to Sequelize. The contract that it shares with every pool is run beside this.

import { createNamespace, destroyNamespace } from 'cls-hooked';
import express from 'express';
import {
  currentDeadline,
  DeadlineExceededError,
  isDeadlineExceeded,
  withDeadline,
} from '../../core/src';
import { afterTest, failureOf, recordEvents, serve, until } from '../../core/test/support/servers';
import { visit } from '../../core/test/support/visitors';
import { deadline } from '../../express/src';
import { SLEEP as MYSQL_SLEEP, useMariadb } from '../../mysql2/test/support/mariadb';
import { SLEEP as PG_SLEEP, usePostgres } from '../../pg/test/support/postgres';
import { deadlineSequelize } from '../src';

const [postgres, postgresReplica] = [usePostgres(), usePostgres()];
const [mariadb, mariadbReplica] = [useMariadb(), useMariadb()];

const DIALECTS = [
  {
    dialect: 'postgres',
    database: postgres,
    replica: postgresReplica,
    SLEEP: PG_SLEEP,
    ID: 'SELECT pg_backend_pid() id',
    kill: (id: number) => postgres.observer.query(`SELECT pg_terminate_backend(${id})`),
  },
  {
    dialect: 'mysql',
    database: mariadb,
    replica: mariadbReplica,
    SLEEP: MYSQL_SLEEP,
    ID: 'SELECT CONNECTION_ID() id',
    kill: (id: number) => mariadb.observer.query(`KILL ${id}`),
  },
];
const CASES = ['sequelize', 'sequelize6.6'].flatMap((module) =>
  DIALECTS.map((dialect) => ({ module, ...dialect })),
);

/** A deadline that runs out when the test says so. */
function stoppable() {
  const user = new AbortController();
  return {
    run: <Result>(work: () => Promise<Result>) => {
      let result!: Promise<Result>;
      withDeadline(60_000, () => (result = work()), { signal: user.signal }).catch(() => {});
      return result;
    },
    stop: () => user.abort(new DeadlineExceededError()),
  };
}

describe.each(CASES)('$module on $dialect', ({ module, dialect, database, replica, ...sql }) => {
  const { Sequelize, TEXT, ConnectionAcquireTimeoutError, DatabaseError } = require(module);
  const address = ({ config: { user, ...rest } }: typeof database) => ({ ...rest, username: user });

  function open(options: object = {}) {
    const all = { ...address(database), dialect, logging: false, ...options };
    const db = deadlineSequelize(new Sequelize(all));
    const Note = db.define('note', { text: TEXT }, { timestamps: false });
    Note.removeAttribute('id');
    // This hangs if a connection has leaked.
    afterTest(() => db.close());
    const id = async (options = {}) => (await db.query(sql.ID, { plain: true, ...options })).id;
    return { db, Note, id, pool: db.connectionManager.pool };
  }

  /** Sequelize warns when a COMMIT, or a rollback to a savepoint, fails. */
  function muteWarnings() {
    const warn = jest.spyOn(console, 'warn').mockImplementation(() => {});
    afterTest(() => warn.mockRestore());
  }

  /** Stops `work` once the server sleeps for it, and resolves with its error. */
  async function stopAsleep(work: () => Promise<unknown>, server = database) {
    const { run, stop } = stoppable();
    const failure = failureOf(run(work));
    await until(server.sleepers);
    stop();
    const error = await failure;
    await server.sleepGoneAt();
    return error;
  }

  test('models write and read under a deadline, with bound values', async () => {
    const { Note } = open();
    const found = await withDeadline(60_000, async () => {
      await Note.create({ text: 'a' });
      await Note.update({ text: 'b' }, { where: { text: 'a' } });
      return Note.findAll({ raw: true });
    });
    expect(found).toEqual([{ text: 'b' }]);
  });

  test("a late query gives a 504 past a catch-all, and the request's error holds no SQL", async () => {
    const { db, id } = open();
    await id();
    const seen: any = {};
    const app = express().use(deadline({ limitMs: 200 }));
    app.get('/', async (req: any) => ((seen.signal = req.deadline.signal), db.query(sql.SLEEP)));
    app.use((error: any, _req: any, res: any, _next: any) => {
      seen.error = error;
      res.sendStatus(500);
    });

    expect((await visit(await serve(app))).status).toBe(504);
    await until(() => seen.error);
    expect(isDeadlineExceeded(seen.error)).toBe(true);
    expect(seen.signal.reason).not.toHaveProperty('sql');
    await database.sleepGoneAt();
  });

  test("a POST that has only selected is stopped, on the pool's first connection too", async () => {
    const { db, Note } = open();
    const events = recordEvents();
    const isolationLevel = 'SERIALIZABLE';
    const app = express().use(deadline({ limitMs: 500 }));
    app.post('/', async () => {
      await Note.findAll();
      await db.transaction({ isolationLevel }, (transaction: any) =>
        db.query(sql.SLEEP, { transaction }),
      );
    });
    // The observers' bytes would make a write assumed, so they wait for the reply.
    const { status } = await visit(await serve(app), { method: 'POST' });
    expect(status).toBe(504);
    expect(events.find(({ type }) => type === 'request.expired').write).toBeUndefined();
    await database.sleepGoneAt();
  });

  describe('transactions', () => {
    test('an unmanaged one that nobody ends is rolled back, and frees its connection', async () => {
      const { db, Note } = open({ pool: { max: 1 } });
      let transaction: any;
      const error = await stopAsleep(async () => {
        transaction = await db.transaction();
        await Note.create({ text: 'lost' }, { transaction });
        await db.query(sql.SLEEP, { transaction });
      });
      expect(isDeadlineExceeded(error)).toBe(true);
      await Note.create({ text: 'next' });
      expect(await database.notes()).toEqual(['next']);

      // Its owner may still end it, and does not thereby touch the next one.
      await db.transaction(async (next: any) => {
        await Note.create({ text: 'other' }, { transaction: next });
        await transaction.rollback();
      });
      expect(await database.notes()).toEqual(['next', 'other']);
    });

    test('one that is stopped in a savepoint cannot go on to commit', async () => {
      muteWarnings();
      const { db, Note } = open();
      const error = await stopAsleep(() =>
        db.transaction(async (transaction: any) => {
          await Note.create({ text: 'lost' }, { transaction });
          const inner = (savepoint: any) => db.query(sql.SLEEP, { transaction: savepoint });
          await db.transaction({ transaction }, inner).catch(() => {});
        }),
      );
      expect([isDeadlineExceeded(error), await database.notes()]).toEqual([true, []]);
    });

    test('afterCommit hooks run for a commit, and not for one that was stopped', async () => {
      muteWarnings();
      const { db, Note } = open();
      const announced: string[] = [];
      const order = (text: string, last = () => {}) =>
        db.transaction(async (transaction: any) => {
          transaction.afterCommit(() => announced.push(text));
          await Note.create({ text }, { transaction });
          last();
        });

      await withDeadline(60_000, () => order('kept'));
      const { run, stop } = stoppable();
      expect(isDeadlineExceeded(await failureOf(run(() => order('lost', stop))))).toBe(true);
      expect([announced, await database.notes()]).toEqual([['kept'], ['kept']]);
    });

    test('under CLS, each keeps its own queries while they wait for one connection', async () => {
      Sequelize.useCLS(createNamespace('transactions'));
      afterTest(() => (destroyNamespace('transactions'), delete Sequelize._cls));
      const { db, Note, pool } = open({ pool: { max: 1 } });
      const { run, stop } = stoppable();

      const late = failureOf(
        run(() =>
          db.transaction(async () => (await Note.create({ text: 'lost' }), db.query(sql.SLEEP))),
        ),
      );
      await until(database.sleepers);
      const others = Promise.all([
        withDeadline(60_000, () => db.transaction(() => Note.create({ text: 'in one' }))),
        withDeadline(60_000, () => Note.create({ text: 'in none' })),
      ]);
      await until(() => pool.waiting === 2);
      stop();

      await others;
      expect(isDeadlineExceeded(await late)).toBe(true);
      expect(await database.notes()).toEqual(['in none', 'in one']);
    });
  });

  describe('replicas', () => {
    const replicated = (pool = {}) =>
      open({ replication: { write: address(database), read: [address(replica)] }, pool });

    test('a read is cancelled on the server that runs it', async () => {
      const { db } = replicated();
      const read = (options: object) => () => db.query(sql.SLEEP, { type: 'SELECT', ...options });
      expect(isDeadlineExceeded(await stopAsleep(read({}), replica))).toBe(true);
      expect(isDeadlineExceeded(await stopAsleep(read({ useMaster: true })))).toBe(true);
    });

    test('a full pool of replicas holds up no write', async () => {
      const { db, Note } = replicated({ max: 1 });
      const { run, stop } = stoppable();
      const read = failureOf(run(() => db.query(sql.SLEEP, { type: 'SELECT' })));
      await until(replica.sleepers);
      await withDeadline(60_000, () => Note.create({ text: 'a' }));
      stop();
      await read;
      expect([await database.notes(), await Note.count()]).toEqual([['a'], 0]);
    });
  });

  describe('the retry option', () => {
    function counting(retry: object) {
      const opened = open({ retry: { max: 3, backoffBase: 1, ...retry } });
      const tries = { count: 0 };
      opened.db.beforeQuery((options: any) => void (options.counted && tries.count++));
      const query = (text: string, options = {}) =>
        opened.db.query(text, { counted: true, ...options });
      return { tries, query };
    }

    test.each([
      ['anything', []],
      ['a class', [DatabaseError]],
      ['a pattern', [/Deadline/]],
    ])('does not retry a stopped query, though it matches %s', async (_what, match) => {
      const { tries, query } = counting({ match });
      const events = recordEvents();
      await stopAsleep(() => query(sql.SLEEP));
      const refused = events.filter(({ type }) => type === 'call.refused');
      expect([tries.count, refused]).toEqual([1, []]);
    });

    test.each([
      [3, []],
      [3, [DatabaseError]],
      [3, /absent/],
      [3, [/^SequelizeDatabaseError/]],
      [1, [TypeError, /other/, 'absent']],
    ])('tries another failure %i times with %p, as Sequelize does', async (count, match) => {
      const { tries, query } = counting({ match });
      await failureOf(withDeadline(60_000, () => query('SELECT * FROM absent')));
      expect(tries.count).toBe(count);
    });

    test("takes a query's own, and an error's whole text", async () => {
      const { tries, query } = counting({ match: ['other'] });
      const { message } = await failureOf(query('SELECT * FROM absent'));
      await failureOf(query('SELECT * FROM absent', { retry: { match: [message], max: 2 } }));
      expect(tries.count).toBe(1 + 2);
    });
  });

  describe('the pool', () => {
    test('still limits a wait to its acquire option', async () => {
      const { db, id, pool } = open({ pool: { max: 1, acquire: 1000 } });
      const transaction = await db.transaction();
      expect(await failureOf(id())).toBeInstanceOf(ConnectionAcquireTimeoutError);
      expect(pool.waiting).toBe(0);
      await transaction.commit();
      await id();
    });

    test('serves those who wait before it closes', async () => {
      const { db, Note, pool } = open({ pool: { max: 1 } });
      const transaction = await db.transaction();
      const writes = ['a', 'b'].map((text) => withDeadline(60_000, () => Note.create({ text })));
      await until(() => pool.waiting === 2);
      const closed = db.close();
      await transaction.commit();
      await Promise.all([closed, ...writes]);
      expect(await database.notes()).toEqual(['a', 'b']);
    });

    test('replaces a connection that is killed while it is out, though never released', async () => {
      const { db, id } = open({ pool: { max: 1 } });
      const transaction = await withDeadline(60_000, () => db.transaction());
      const first = await id({ transaction });
      await sql.kill(first);
      expect(await id()).not.toBe(first);
    });

    test('still closes idle connections, and worn ones', async () => {
      const idle = open({ pool: { max: 1, idle: 10, evict: 10 } });
      await withDeadline(60_000, () => idle.id());
      await until(() => idle.pool.size === 0);
      await idle.id();

      const { id } = open({ pool: { max: 1, maxUses: 1 } });
      const ids = await withDeadline(60_000, () => Promise.all([id(), id(), id()]));
      expect(new Set(ids).size).toBe(3);
    });

    test('is covered when it is made anew, as for each call of a serverless function', async () => {
      const { db } = open();
      await db.close();
      db.connectionManager.initPools();
      delete db.connectionManager.getConnection;
      expect(isDeadlineExceeded(await stopAsleep(() => db.query(sql.SLEEP)))).toBe(true);
    });

    test('frees the slot of a connection that could not be opened', async () => {
      const { db, id } = open({ pool: { max: 1 }, databaseVersion: '15.0.0' });
      let refusals = 2;
      db.beforeConnect(() => {
        if (refusals-- > 0) throw new Error('No token');
      });
      const outcomes = await withDeadline(60_000, () => Promise.allSettled([id(), id(), id()]));
      expect(outcomes.map(({ status }) => status)).toEqual(['rejected', 'rejected', 'fulfilled']);
    });

    test("ends a wait for the server's version at its deadline, and goes on for others", async () => {
      const { db, id } = open({ pool: { max: 1 } });
      let answer: (() => void) | undefined;
      db.beforeConnect(() =>
        answer ? undefined : new Promise<void>((resolve) => (answer = resolve)),
      );
      const { run, stop } = stoppable();
      const late = failureOf(run(id));
      const other = withDeadline(60_000, () => id());
      await until(() => answer);
      stop();

      expect(isDeadlineExceeded(await late)).toBe(true);
      answer!();
      expect(await other).toBe(await id());
    });

    test("fails a wait for the server's version with the probe's error", async () => {
      const { db, id } = open();
      db.beforeConnect(() => Promise.reject(new Error('No token')));
      await expect(withDeadline(60_000, () => id())).rejects.toThrow('No token');
    });

    test("connects under no request's deadline", async () => {
      const { db, id } = open();
      const deadlines: unknown[] = [];
      db.beforeConnect(() => void deadlines.push(currentDeadline()));
      await withDeadline(60_000, () => id());
      expect(deadlines).toEqual([undefined, undefined]);
    });
  });
});
