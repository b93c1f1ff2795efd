// A transaction that is run through the pool itself, one statement at a time. That works on a pool of
// one, or on a quiet one, and test suites wrap each of their tests in such a transaction.

import { DeadlineExceededError, withDeadline } from '../../../core/src';
import { never, recordEvents, sleep, until } from '../../../core/test/support/servers';
import { TestRequest } from '../support/request';
import { note } from '../support/servers';
import { type Harness, outcomeOf, type Subject, toolsFor } from './harness';

export function looseTransactions(harness: Harness) {
  const { server } = harness;
  const { poolOf } = toolsFor(harness);

  describe('a transaction that is run through the pool', () => {
    const ENDINGS = [
      ['COMMIT', ['a', 'b']],
      ['ROLLBACK', []],
    ] as const;

    test.each(ENDINGS)('holds until its %s, within one request', async (ending, notes) => {
      const db = await poolOf();
      const request = await TestRequest.begin({ method: 'POST' });
      await request.run(async () => {
        for (const sql of ['BEGIN', note('a'), note('b')]) await db.query(sql);
        expect(await server.notes()).toEqual([]);
        await db.query(ending);
      });
      expect(await server.notes()).toEqual(notes);
    });

    test.each(ENDINGS)('holds until its %s, around several requests', async (ending, notes) => {
      const db = await poolOf();
      await db.query('BEGIN');
      for (const text of ['a', 'b']) {
        const request = await TestRequest.begin({ method: 'POST' });
        await request.run(() => db.query(note(text)));
        await request.expire();
      }
      expect(await server.notes()).toEqual([]);
      await db.query(ending);
      expect(await server.notes()).toEqual(notes);
    });

    test('is not ended by a request that runs out of time within it', async () => {
      const db = await poolOf();
      for (const sql of ['BEGIN', note('a')]) await db.query(sql);
      const request = await TestRequest.begin();
      const outcome = outcomeOf(request.run(() => db.query(server.nap(0.3))));
      await until(server.sleepers);
      expect([await request.expire(), await outcome]).toEqual([504, 'done']);
      await db.query('COMMIT');
      expect(await server.notes()).toEqual(['a']);
    });

    /** The notes that have been committed once a later request has added its own. */
    async function notesAfterNext(db: Subject) {
      const next = await TestRequest.begin({ method: 'POST' });
      await next.run(() => db.query(note('next')));
      return server.notes();
    }

    test('is rolled back when the request that began it is stopped', async () => {
      const db = await poolOf();
      const request = await TestRequest.begin();
      const outcome = (sql: string) => outcomeOf(request.run(() => db.query(sql)));
      expect([await outcome('BEGIN'), await outcome(note('a'))]).toEqual(['done', 'done']);
      await request.expire();
      expect([await outcome(note('b')), await outcome('COMMIT')]).toEqual(['stopped', 'stopped']);
      expect(await notesAfterNext(db)).toEqual(['next']);
    });

    test('is rolled back behind its running statement, if its COMMIT is still waiting', async () => {
      const db = await poolOf();
      const request = await TestRequest.begin();
      const texts = ['BEGIN', note('a'), server.nap(0.3), note('b'), 'COMMIT'];
      const outcomes = request.run(() => texts.map((sql) => outcomeOf(db.query(sql))));
      await until(server.sleepers);
      await request.expire();
      expect((await Promise.all(outcomes)).slice(-2)).toEqual(['stopped', 'stopped']);
      expect(await notesAfterNext(db)).toEqual(['next']);
    });

    test('is rolled back when its job is stopped, though each statement had a step', async () => {
      const db = await poolOf();
      const user = new AbortController();
      const inStep = (sql: string) => withDeadline(60_000, async () => await db.query(sql));
      async function job() {
        for (const sql of ['BEGIN', note('a')]) await inStep(sql);
        user.abort(new DeadlineExceededError());
        await inStep('COMMIT');
      }
      const outcome = await outcomeOf(withDeadline(60_000, job, { signal: user.signal }));
      expect([outcome, await notesAfterNext(db)]).toEqual(['stopped', ['next']]);
    });

    test('stays open if the request that began it has ended in time', async () => {
      const db = await poolOf();
      const request = await TestRequest.begin({ graceMs: 0 });
      for (const sql of ['BEGIN', note('a')]) await request.run(() => db.query(sql));
      request.end();
      await request.reply;
      await request.expire();
      await sleep(50);
      await db.query('COMMIT');
      expect(await server.notes()).toEqual(['a']);
    });

    test("leaves a later transaction alone when its own request's time runs out", async () => {
      const db = await poolOf();
      const request = await TestRequest.begin();
      for (const sql of ['BEGIN', 'COMMIT']) await request.run(() => db.query(sql));
      await db.transaction(async (query) => {
        await query(note('a'));
        await request.expire();
        await query(note('b'));
      });
      expect(await server.notes()).toEqual(['a', 'b']);
    });

    test('gives a write request the grace, so that its calls do not cut it short', async () => {
      const db = await poolOf();
      const events = recordEvents();
      const request = await TestRequest.begin({ method: 'POST' });
      await request.run(() => db.query('BEGIN'));
      await request.expire();
      await db.query('ROLLBACK');
      expect(events).toMatchObject([{ type: 'request.expired', write: 'assumed' }]);
    });
  });
}

/** For a library that lends its connections. */
export function abandonedTransactions(harness: Harness) {
  const { server } = harness;
  const { poolOf } = toolsFor(harness);

  describe('a connection that is released in mid-transaction', () => {
    type Client = { query(sql: string): Promise<unknown> };
    type Work = (client: Client, request: TestRequest) => Promise<unknown>;

    /** The notes that have been committed once the next borrower has added its own. */
    async function notesAfter(work: Work) {
      const db = await poolOf();
      const request = await TestRequest.begin();
      await request.run(async () => {
        const client = await db.borrow();
        await work(client, request);
        client.release();
      });
      await db.query(note('next'));
      const notes = await server.notes();
      await db.query('ROLLBACK');
      return notes;
    }

    const halfDone: Work = ({ query }) => query('BEGIN').then(() => query(note('half')));

    test.each<[string, Work]>([
      ['a second statement', halfDone],
      ['a wait that a deadline may have ended', ({ query }) => query('BEGIN').then(() => sleep(5))],
      ['a BEGIN that was not awaited', async ({ query }) => void query('BEGIN')],
    ])('is closed after %s', async (_what, work) => {
      expect(await notesAfter(work)).toEqual(['next']);
    });

    test('is closed if its request was stopped as it began', async () => {
      const work: Work = async ({ query }, request) => {
        await query('BEGIN');
        void request.expire();
      };
      expect(await notesAfter(work)).toEqual(['next']);
    });

    test('is closed if its request has had an error of ours, however promptly', async () => {
      const work: Work = async ({ query }) => {
        const price = withDeadline(0, never);
        await price.catch(() => {});
        await query('BEGIN');
        await price.catch(() => {});
      };
      expect(await notesAfter(work)).toEqual(['next']);
    });

    test('is closed after its own BEGIN, though it had found a transaction open', async () => {
      const db = await poolOf();
      await db.query('BEGIN');
      const request = await TestRequest.begin();
      await request.run(async () => {
        const client = await db.borrow();
        await halfDone(client, request);
        client.release();
      });
      await db.query(note('next'));
      expect(await server.notes()).toEqual(['next']);
    });

    test('is passed on after a setting and a BEGIN, as a helper of the pool may send', async () => {
      const work: Work = ({ query }) => query(server.setting.set).then(() => query('BEGIN'));
      expect(await notesAfter(work)).toEqual([]);
    });
  });
}
