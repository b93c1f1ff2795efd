// Middleware that begins a transaction and ends it in 'finish', around a transfer that outlives its
// deadline. A second request waits for the pool's only connection.

import pg from 'pg';
import { currentDeadline, withDeadline } from '../../core/src';
import { HOSTS, sendPost, setStatus } from '../../core/test/inbound/pending-writes/programs';
import { backend, client as http } from '../../core/test/support/backend';
import { runOut } from '../../core/test/support/frameworks';
import { afterTest, never, sleep, until } from '../../core/test/support/servers';
import { skippableClock } from '../../core/test/support/skippable-clock';
import { note, SLEEP, usePostgres } from './support/postgres';

const database = usePostgres();

/** What the 'finish' listener sends for a status. With nothing, the handler commits. */
const POLICIES: Record<string, (status: number) => string | undefined> = {
  'commits below 400': (status) => (status < 400 ? 'COMMIT' : 'ROLLBACK'),
  'always commits': () => 'COMMIT',
  'only releases': () => undefined,
};

function createPlainPool() {
  const pool = new pg.Pool({ ...database.config, max: 1 });
  afterTest(() => pool.end());
  return pool;
}

const BOTH = ['credit', 'debit'];

const SET_UPS = [
  { setUp: 'without timebound', hasTimeout: false, isWrapped: false, expected: BOTH },
  { setUp: 'on a plain pool', isWrapped: false, expected: BOTH },
  // A wrapped pool knows that nothing has been committed, so the request is cancelled.
  { setUp: 'on a wrapped pool', expected: [] },
  { setUp: 'on a wrapped pool, ahead of deadline()', position: 'outer', expected: BOTH },
].map((setUp) => ({ hasTimeout: true, isWrapped: true, position: 'inner', ...setUp }));

/** Middleware that begins a transaction, and calls `onReleased` when its listener has ended it. */
const createTransactionMiddleware =
  (pool: pg.Pool, policy: string, onReleased: () => void) =>
  async ({ req, res }) => {
    const client = (req.client = await pool.connect());
    await client.query('BEGIN');
    res.on('finish', async () => {
      const sql = POLICIES[policy](res.statusCode);
      if (sql) await client.query(sql).catch(() => {});
      client.release();
      onReleased();
    });
  };

describe.each(HOSTS)('on $name', ({ start }) => {
  describe.each(SET_UPS)('$setUp', ({ hasTimeout, isWrapped, position, expected }) => {
    const cases = Object.keys(POLICIES).flatMap((policy) => [
      { policy, second: 'ROLLBACK' },
      { policy, second: 'COMMIT' },
    ]);

    test.each(cases)(
      'a listener that $policy leaves no half, if the next request sends $second',
      async ({ policy, second }) => {
        const pool = isWrapped ? database.pool({ max: 1 }) : createPlainPool();
        let settledCount = 0;
        let isTransferOver = false;
        const hasDebit = Promise.withResolvers();

        async function transfer(exchange) {
          const { client } = exchange.req;
          await client.query(note('debit'));
          hasDebit.resolve(true);
          await until(() => pool.waitingCount);
          if (hasTimeout) await runOut(exchange);
          await sleep(30);
          await client.query(note('credit'));
          if (policy === 'only releases') await client.query('COMMIT');
          return 'transferred';
        }

        async function writeSecond(exchange) {
          const { client } = exchange.req;
          await client.query(note('second'));
          await until(() => isTransferOver);
          await client.query(second);
          return (setStatus(exchange, 409), 'done');
        }

        const origin = await start({
          options: hasTimeout && {},
          [position]: [createTransactionMiddleware(pool, policy, () => settledCount++)],
          handler: (exchange) =>
            exchange.req.url === '/second'
              ? writeSecond(exchange)
              : transfer(exchange).finally(() => (isTransferOver = true)),
        });
        const secondStatus = hasDebit.promise.then(() => sendPost(`${origin}/second`));
        expect([await sendPost(origin), await secondStatus]).toEqual([hasTimeout ? 504 : 200, 409]);
        await until(() => settledCount === 2);
        const secondRows = second === 'COMMIT' ? ['second'] : [];
        expect((await database.notes()).sort()).toEqual([...expected, ...secondRows]);
      },
    );
  });

  describe.each(['a query', 'a call'])('if %s in a parallel branch fails at its margin', (work) => {
    test.each(Object.keys(POLICIES))('a listener that %s leaves no half', async (policy) => {
      const skip = skippableClock();
      const pool = database.pool({ max: 2 });
      const { url, seen } = await backend();
      const released = Promise.withResolvers();
      let credit;
      const origin = await start({
        // The test's own polling of the server is no write.
        options: { assumeWrites: false },
        inner: [createTransactionMiddleware(pool, policy, () => released.resolve(true))],
        async handler({ req }) {
          await req.client.query(note('debit'));
          credit = released.promise.then(() => req.client.query(note('credit'))).catch(() => {});
          const read = work === 'a query' ? pool.query(SLEEP) : http.get(`${url}/?ms=never`);
          void until(async () => seen.length || (await database.sleepers())).then(() =>
            skip(currentDeadline()!.remainingMs() - 24),
          );
          await Promise.all([read, credit]);
        },
      });
      await sendPost(origin);
      await credit;
      expect(await database.notes()).toEqual([]);
    });
  });

  describe('a transaction that is open at a 200', () => {
    /** Fails `work` inside the transaction, replies, and lets a grace period pass. */
    async function leaveOpen(work: () => Promise<unknown>, afterReply: string[] = []) {
      const skip = skippableClock();
      const pool = database.pool({ max: 1 });
      let client, response;
      const origin = await start({
        async handler({ res }) {
          response = res;
          client = await pool.connect();
          for (const sql of ['BEGIN', note('debit')]) await client.query(sql);
          return work().catch(() => 'fallback');
        },
      });
      expect(await sendPost(origin)).toBe(200);
      await until(() => response.closed);
      for (const sql of afterReply) await client.query(sql);
      await sleep(5).then(() => skip(10_000));
      return { pool, client };
    }

    test.each([[[]], [['SELECT 1']]])(
      'is rolled back if the deadline has failed a call, and it is idle after %j',
      async (afterReply) => {
        const { url } = await backend();
        const refusedCall = () => http.get(url, { deadline: { marginMs: 120_000 } });
        const { pool } = await leaveOpen(refusedCall, afterReply);
        await pool.query(note('next'));
        expect(await database.notes()).toEqual(['next']);
      },
    );

    test('can be committed later, if only a step has timed out', async () => {
      const { client } = await leaveOpen(() => withDeadline(1, never));
      await sleep(20);
      await client.query('COMMIT');
      client.release();
      expect(await database.notes()).toEqual(['debit']);
    });
  });
});
