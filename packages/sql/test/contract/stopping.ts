import { currentDeadline, isDeadlineExceeded, withDeadline } from '../../../core/src';
import { collectUntil } from '../../../core/test/support/memory';
import { failureOf, recordEvents, until } from '../../../core/test/support/servers';
import { TestRequest } from '../support/request';
import { note } from '../support/servers';
import { type Harness, outcomeOf, type Query, toolsFor } from './harness';

export function stopping(harness: Harness) {
  const { server } = harness;
  const { poolOf, relayedPool, idOf, expireInSleep } = toolsFor(harness);

  describe('in time', () => {
    test('queries and transactions work as ever, on one connection', async () => {
      const db = await poolOf();
      const before = await idOf(db);
      const request = await TestRequest.begin();
      await request.run(async () => {
        await db.query(note('alone'));
        await db.transaction((query) => query(note('committed')));
        await failureOf(
          db.transaction((query) =>
            query(note('undone')).then(() => Promise.reject(new Error('No'))),
          ),
        );
        expect(currentDeadline()).toBe(request.deadline);
      });
      await request.expire();
      expect([await server.notes(), await idOf(db)]).toEqual([['alone', 'committed'], before]);
    });

    test('an idle connection does not keep its last rows in memory', async () => {
      const db = await poolOf();
      const rows = await withDeadline(60_000, async () => new WeakRef(await db.query('SELECT 1')));
      await collectUntil(() => !rows.deref());
    });

    test("the server's errors arrive unchanged", async () => {
      const db = await poolOf();
      const error = await failureOf(withDeadline(60_000, () => db.query('SELECT * FROM missing')));
      expect([isDeadlineExceeded(error), /missing/.test(error.message)]).toEqual([false, true]);
    });
  });

  describe('a slow read', () => {
    test('is gone from a full pool soon after its deadline, and its connection is used again', async () => {
      const db = await poolOf();
      const ids = new Set([await idOf(db)]);
      const goneAfterMs: number[] = [];
      for (let round = 0; round < 5; round++) {
        const request = await TestRequest.begin();
        const outcome = outcomeOf(request.run(() => db.query(server.SLEEP)));
        await until(server.sleepers);
        const next = idOf(db);
        const expiredAt = Date.now();
        await request.expire();

        expect([await outcome, await server.sleepers()]).toEqual(['stopped', 0]);
        goneAfterMs.push(Date.now() - expiredAt);
        ids.add(await next);
      }
      // A busy machine may delay a round, and then a second cancel costs that round its connection.
      expect(Math.min(...goneAfterMs)).toBeLessThan(200);
      expect(ids.size).toBeLessThanOrEqual(3);
    });

    test('is cancelled even if the first cancel overtakes it', async () => {
      const { db, relay } = await relayedPool();
      const request = await TestRequest.begin();
      relay.holdQueries();
      const outcome = outcomeOf(request.run(() => db.query(server.SLEEP)));
      await until(relay.isHoldingQuery);
      await request.expire();
      await until(() => relay.cancels >= 1);
      relay.resume();
      expect([await outcome, await server.sleepers()]).toEqual(['stopped', 0]);
    });

    test('is named in the events and in the account, which hold no SQL', async () => {
      const db = await poolOf();
      const events = recordEvents();
      const request = await TestRequest.begin();
      await expireInSleep(request, () => db.query(server.SLEEP));
      await failureOf(request.run(() => db.query(server.SLEEP)));

      const call = { service: server.service, limit: 'local', enforced: true };
      expect(events.filter(({ type }) => type.startsWith('call.'))).toMatchObject([
        { ...call, type: 'call.expired', attempt: 1 },
        { ...call, type: 'call.refused', attempt: 0, grantedMs: 0 },
      ]);
      const { spent } = events.find(({ type }) => type === 'request.expired');
      expect(spent[0].name).toBe(server.service);
      expect(JSON.stringify(events) + request.deadline.signal.reason.message).not.toMatch(/sleep/i);
    });
  });

  describe('a wait for a connection', () => {
    /** Keeps a pool's only connection busy, and gives the function that frees it. */
    async function occupy(db: Awaited<ReturnType<typeof poolOf>>) {
      let free: (() => void) | undefined;
      const done = db.transaction(() => new Promise<void>((resolve) => (free = resolve)));
      await until(() => free);
      return () => (free!(), done);
    }

    test('ends at the deadline, and its statement is never sent', async () => {
      const db = await poolOf();
      const free = await occupy(db);
      const request = await TestRequest.begin();
      const outcome = outcomeOf(request.run(() => db.query(note('late'))));
      await request.expire();
      expect(await outcome).toBe('stopped');
      await free();
      await db.query(note('next'));
      expect(await server.notes()).toEqual(['next']);
    });

    test('goes to the earliest deadline first', async () => {
      const db = await poolOf();
      const free = await occupy(db);
      const served: number[] = [];
      const queries = [90_000, 50_000, 70_000].map((ms) =>
        withDeadline(ms, () => db.query(server.nap(0.01))).then(() => served.push(ms)),
      );
      await Promise.all([free(), ...queries]);
      expect(served).toEqual([50_000, 70_000, 90_000]);
    });
  });

  describe('a transaction', () => {
    const LOCK = 'SELECT text FROM notes FOR UPDATE';

    test.each<[string, (query: Query, request: TestRequest) => Promise<unknown>]>([
      [
        'in a statement',
        (query, { expire }) =>
          Promise.all([query(server.SLEEP), until(server.sleepers).then(expire)]),
      ],
      ['between statements', (query, { expire }) => expire().then(() => query(note('second')))],
      ['before its COMMIT', (_query, { expire }) => expire()],
      ['before its COMMIT, with no timer yet fired', async (_query, { expire }) => void expire()],
    ])('that is stopped %s is rolled back, and frees its locks', async (_when, rest) => {
      const db = await poolOf();
      await server.run(note('job'));
      const request = await TestRequest.begin({ method: 'POST' });
      const work = async (query: Query) => {
        await query(LOCK);
        await query(note('first'));
        await rest(query, request);
      };
      expect(await outcomeOf(request.run(() => db.transaction(work)))).toBe('stopped');

      await until(server.isUnlocked);
      await db.transaction((query) => query(note('next')));
      expect(await server.notes()).toEqual(['job', 'next']);
    });

    test('that nobody ends keeps its locks for the grace, and then frees its connection too', async () => {
      const db = await poolOf();
      await server.run(note('job'));
      const request = await TestRequest.begin({ graceMs: 300 });
      let resume: (() => void) | undefined;
      const work = async (query: Query) => {
        await query(LOCK);
        await query(note('half'));
        await new Promise<void>((resolve) => (resume = resolve));
      };
      const outcome = outcomeOf(request.run(() => db.transaction(work)));
      await until(() => resume);
      const expiredAt = performance.now();
      await request.expire();

      await until(server.isUnlocked);
      expect(performance.now() - expiredAt).toBeGreaterThan(300);
      await db.transaction((query) => query(note('next')));
      resume!();
      expect([await outcome, await server.notes()]).toEqual(['stopped', ['job', 'next']]);
    });

    /** Starts a transaction whose COMMIT reaches the server, and whose answer is held up. */
    async function committing(options: object) {
      const { db, relay } = await relayedPool();
      // A driver that prepares its statements would otherwise wait for that answer.
      await db.transaction((query) => query(server.nap(0)));
      const request = await TestRequest.begin(options);
      const work = (query: Query) => query(note('kept')).then(relay.holdAnswers);
      const outcome = outcomeOf(request.run(() => db.transaction(work)));
      await until(async () => (await server.notes()).length);
      await request.expire();
      return { db, relay, outcome };
    }

    test('is never cancelled in its COMMIT', async () => {
      const { relay, outcome } = await committing({});
      await server.run(server.nap(0.05));
      relay.resume();
      expect([await outcome, relay.cancels]).toEqual(['done', 0]);
    });

    test('has an unknown outcome if its COMMIT is not answered within the grace', async () => {
      const { db, relay, outcome } = await committing({ graceMs: 50 });
      expect([await outcome, relay.cancels]).toEqual(['unknown', 0]);
      await db.query(server.nap(0));
    });
  });

  describe('a statement that changes data', () => {
    test('writes nothing if it is cancelled', async () => {
      const db = await poolOf();
      const work = () => db.query(server.slowNote('late', 30));
      expect(await expireInSleep(await TestRequest.begin(), work)).toBe('stopped');
      expect([await server.sleepers(), await server.notes()]).toEqual([0, []]);
    });

    async function unanswered() {
      const { db, relay } = await relayedPool();
      await db.query(note('won'));
      await server.run('DELETE FROM notes');
      const request = await TestRequest.begin();
      relay.holdAnswers();
      const outcome = outcomeOf(request.run(() => db.query(note('won'))));
      await until(async () => (await server.notes()).length);
      await request.expire();
      return { db, relay, outcome };
    }

    test('succeeds if it committed before the cancel arrived', async () => {
      const { relay, outcome } = await unanswered();
      await until(() => relay.cancels);
      relay.resume();
      expect(await outcome).toBe('done');
    });

    test('has an unknown outcome if the server stays silent, and frees its place', async () => {
      const { db, relay, outcome } = await unanswered();
      expect(await outcome).toBe('unknown');
      expect(relay.cancels).toBeLessThanOrEqual(4);
      await db.query(server.nap(0));
    });

    test('is not cancelled between the commits of a procedure', async () => {
      const db = await poolOf();
      await server.run(server.CREATE_PROCEDURE);
      const request = await TestRequest.begin();
      const outcome = outcomeOf(request.run(() => db.query('CALL two_steps()')));
      await until(async () => (await server.notes()).length);
      await request.expire();
      expect([await outcome, await server.notes()]).toEqual(['done', ['first', 'second']]);
    });
  });
}
