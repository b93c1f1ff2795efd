import { withDeadline } from '../../core/src';
import { failureOf, sleep, until } from '../../core/test/support/servers';
import { backendOf, note, SLEEP, slowNote, usePostgres, VERSIONS } from './support/postgres';
import { relayTo } from '../../sql/test/support/relay';
import { TestRequest } from '../../sql/test/support/request';

const database = usePostgres();

describe.each(VERSIONS)('%s', (_name, pg) => {
  let request: TestRequest;
  beforeEach(async () => void (request = await TestRequest.begin()));

  async function setUp() {
    const relay = await relayTo(database.config.port);
    const pool = database.pool({ max: 1, port: relay.port }, pg);
    const before = await backendOf(pool);
    return { relay, pool, wasKept: async () => (await backendOf(pool)) === before };
  }

  /** Runs `statements` on one client under the request, with the usual clean-up. */
  const borrow = (pool: any, ...statements: Array<string | (() => unknown)>) =>
    request.run(async () => {
      const client = await pool.connect();
      try {
        for (const next of statements)
          await (typeof next === 'string' ? client.query(next) : next());
      } catch (error) {
        await client.query('ROLLBACK');
        throw error;
      } finally {
        client.release();
      }
    });

  async function expireInSleep(work: Promise<unknown>) {
    const failure = failureOf(work);
    await until(database.sleepers);
    await request.expire();
    expect(await failure).toEqual(request.failure);
  }

  describe('a connection is kept', () => {
    test('without the transaction, settings and locks of a cancelled statement', async () => {
      const { pool, wasKept } = await setUp();
      const statements = [
        'BEGIN',
        note('half'),
        "SET work_mem = '7MB'",
        'SELECT pg_advisory_lock(1)',
      ];
      await expireInSleep(borrow(pool, ...statements, SLEEP));

      expect(await wasKept()).toBe(true);
      await pool.query('COMMIT');
      expect(await database.notes()).toEqual([]);
      expect((await pool.query('SHOW work_mem')).rows).toEqual([{ work_mem: '4MB' }]);
      expect(await database.canLock('SELECT pg_advisory_xact_lock(1)')).toBe(true);
    });

    test('without a lock that a lone statement took before it was cancelled', async () => {
      const { pool, wasKept } = await setUp();
      await expireInSleep(request.run(() => pool.query(`SELECT pg_advisory_lock(1); ${SLEEP}`)));
      expect(await wasKept()).toBe(true);
      expect(await database.canLock('SELECT pg_advisory_xact_lock(1)')).toBe(true);
    });

    test('if its statement ends before the cancel has left', async () => {
      const { relay, pool, wasKept } = await setUp();
      const stop = new AbortController();
      pool.once('acquire', (client: any) =>
        client.connection.once('commandComplete', () => stop.abort()),
      );
      let insert!: Promise<unknown>;
      await failureOf(
        withDeadline(60_000, () => (insert = pool.query(note('won'))), { signal: stop.signal }),
      );
      await insert;
      expect([await wasKept(), relay.cancels]).toEqual([true, 0]);
    });
  });

  test("a session's lock is kept until its unlock, though that is not sent", async () => {
    const { pool } = await setUp();
    const isFree = () => database.canLock('SELECT pg_advisory_xact_lock(1)');
    const client = await request.run(() => pool.connect());
    await request.run(() => client.query('SELECT pg_advisory_lock(1)'));
    await request.expire();
    expect(await isFree()).toBe(false);
    await request.run(() => client.query('SELECT pg_advisory_unlock(1)'));
    await until(isFree);
  });

  describe('a connection is closed', () => {
    test.each([
      ["SET work_mem = '7MB'"],
      ["SELECT set_config('work_mem', '7MB', false)"],
      ["BEGIN; SET work_mem = '7MB'; COMMIT AND CHAIN"],
      ['BEGIN; PREPARE plan AS SELECT 1'],
    ])('if the clean-up of %j may have been skipped', async (first) => {
      const { pool, wasKept } = await setUp();
      await expireInSleep(borrow(pool, first, SLEEP));
      expect(await wasKept()).toBe(false);
    });

    test('if its borrower asks for that', async () => {
      const { pool, wasKept } = await setUp();
      const client = await request.run(() => pool.connect());
      await expireInSleep(
        request.run(() => client.query(SLEEP).finally(() => client.release(true))),
      );
      expect(await wasKept()).toBe(false);
    });
  });

  describe('a late cancel', () => {
    test('does not reach the next borrower when an earlier one has hit', async () => {
      const { relay, pool } = await setUp();
      relay.onCancel = 'acknowledge';
      const failure = failureOf(request.run(() => pool.query(SLEEP)));
      await until(database.sleepers);
      await request.expire();
      await until(() => relay.cancels);
      relay.onCancel = 'pass';
      await failure;

      const second = pool.query(slowNote('second', 0.2));
      await until(database.sleepers);
      await relay.passCancels();
      expect((await second).rowCount).toBe(1);
    });

    test("does not reach the next borrower when the server's own timeout came first", async () => {
      const { relay, pool } = await setUp();
      relay.onCancel = 'hold';
      await pool.query('SET statement_timeout = 300');
      await expireInSleep(request.run(() => pool.query(SLEEP)));

      const second = pool.query(slowNote('second', 0.2));
      await Promise.race([until(database.sleepers), sleep(200)]);
      await relay.passCancels();
      expect((await second).rowCount).toBe(1);
    });
  });
});
