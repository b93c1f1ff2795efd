import { markWrite, withDeadline } from '../../../core/src';
import { SERVERS } from '../../../core/test/support/frameworks';
import { recordEvents, serve, sleep, until } from '../../../core/test/support/servers';
import { visit } from '../../../core/test/support/visitors';
import { TestRequest } from '../support/request';
import { note } from '../support/servers';
import { type Harness, outcomeOf, type Query, type Subject, toolsFor } from './harness';

const LIMIT_MS = 100;

/** From the start of a request to 20 ms before its deadline. */
const INTO_MARGIN_MS = LIMIT_MS - 20;

export function fallbacks(harness: Harness) {
  const { server } = harness;
  const { poolOf, relayedPool, idOf } = toolsFor(harness);
  const beginRequest = (method: string, limitMs = LIMIT_MS) =>
    TestRequest.begin({ method, limitMs });

  /** Keeps one connection busy, and returns the function that frees it. */
  async function occupyConnection(db: Subject) {
    let free: (() => void) | undefined;
    const done = db.transaction(() => new Promise<void>((resolve) => (free = resolve)));
    await until(() => free);
    return () => (free!(), done);
  }

  /** Resolves once every timer that is due on the held clock has fired. */
  const waitForDueTimers = () => sleep(LIMIT_MS + 10);

  describe('the margin for a fallback', () => {
    test('is kept on every framework, and an error that escapes gives the 504', async () => {
      const db = await poolOf(SERVERS.length);
      for (const isCaught of [true, false]) {
        const replies = SERVERS.map(async ({ name, listener }) => {
          const handler = async () => db.query(server.SLEEP);
          const fallBack = () => handler().catch(() => 'fallback');
          const origin = await serve(listener({ limitMs: 600 }, isCaught ? fallBack : handler));
          const { status, text } = await visit(origin);
          return [name, status === 200 ? text : status];
        });
        expect(await Promise.all(replies)).toEqual(
          SERVERS.map(({ name }) => [name, isCaught ? 'fallback' : 504]),
        );
        await until(async () => db.busy() === 0 && (await server.sleepers()) === 0);
      }
    });

    test.each(['GET', 'POST'])(
      "ends a %s's read before its cancel is answered, and keeps the connection",
      async (method) => {
        const { db, relay } = await relayedPool();
        const id = await idOf(db);
        const events = recordEvents();
        const request = await beginRequest(method);
        const outcome = outcomeOf(request.run(() => db.query(server.SLEEP)));
        await until(server.sleepers);
        relay.holdAnswers();
        request.advanceClock(INTO_MARGIN_MS);
        expect([await outcome, request.deadline.expired]).toEqual(['stopped', false]);
        request.end();
        expect((await request.reply).status).toBe(200);
        const cancelCount = () => relay.cancels;
        await until(cancelCount);
        relay.resume();

        const nextId = await idOf(db);
        // After a repeated cancel, the connection may be closed for fear of a late hit.
        if (cancelCount() === 1) expect(nextId).toBe(id);
        expect(await server.sleepers()).toBe(0);
        expect(events.filter(({ type }) => /^(call|request)\.expired/.test(type))).toMatchObject([
          { type: 'call.expired', service: server.service, limit: 'local' },
        ]);
      },
    );

    test.each(['GET', 'POST'])("ends a %s's wait for a connection", async (method) => {
      const db = await poolOf();
      const free = await occupyConnection(db);
      const request = await beginRequest(method);
      const outcome = outcomeOf(request.run(() => db.query(note('late'))));
      await sleep(20);
      request.advanceClock(INTO_MARGIN_MS);
      expect([await outcome, request.deadline.expired]).toEqual(['stopped', false]);
      await free();
      await db.query(note('next'));
      expect(await server.notes()).toEqual(['next']);
    });

    test('leaves time for the reads of a fallback, and for a second fallback', async () => {
      const db = await poolOf(2);
      const request = await beginRequest('GET');
      for (const advanceMs of [INTO_MARGIN_MS, 11]) {
        const outcome = outcomeOf(request.run(() => db.query(server.SLEEP)));
        await until(server.sleepers);
        request.advanceClock(advanceMs);
        expect(await outcome).toBe('stopped');
        await until(async () => (await server.sleepers()) === 0);
        expect(await outcomeOf(request.run(() => db.query(server.nap(0))))).toBe('done');
      }
      expect(request.deadline.expired).toBe(false);
    });

    test('rolls a transaction back, even if its work catches the error', async () => {
      const db = await poolOf();
      const request = await beginRequest('POST');
      const work = async (query: Query) => {
        await query(note('first'));
        await outcomeOf(query(server.SLEEP));
      };
      const outcome = outcomeOf(request.run(() => db.transaction(work)));
      await until(server.sleepers);
      request.advanceClock(INTO_MARGIN_MS);
      expect([await outcome, request.deadline.expired]).toEqual(['stopped', false]);
      await db.transaction((query) => query(note('next')));
      expect(await server.notes()).toEqual(['next']);
    });

    test.each<[string, (db: Subject) => Promise<unknown>]>([
      ['an INSERT', (db) => db.query(note('a'))],
      ['a transaction', (db) => db.transaction((query) => query(note('a')))],
    ])('lets %s begin inside it as the first write', async (_name, write) => {
      const db = await poolOf();
      const request = await beginRequest('POST');
      request.advanceClock(INTO_MARGIN_MS);
      await request.run(async () => write(db));
      expect(await request.expire()).toBe(504);
      await request.run(async () => db.query(note('b')));
      expect(await server.notes()).toEqual(['a', 'b']);
    });

    test('refuses the first write once it has cancelled other work', async () => {
      const db = await poolOf();
      const free = await occupyConnection(db);
      const request = await beginRequest('POST');
      const first = outcomeOf(request.run(() => db.query(note('a'))));
      await sleep(20);
      request.advanceClock(INTO_MARGIN_MS);
      expect(await first).toBe('stopped');
      await free();
      const second = outcomeOf(request.run(() => db.query(note('b'))));
      const third = outcomeOf(request.run(() => db.transaction((query) => query(note('c')))));
      expect([await second, await third, await server.notes()]).toEqual(['stopped', 'stopped', []]);
    });

    test('sends a write that the reply of a fallback leaves running', async () => {
      const db = await poolOf();
      const request = await beginRequest('POST');
      const outcome = request.run(async () => {
        await outcomeOf(db.query(server.SLEEP));
        const write = outcomeOf(db.query(note('logged')));
        request.end();
        return write;
      });
      await until(server.sleepers);
      request.advanceClock(INTO_MARGIN_MS);
      expect([await outcome, await server.notes()]).toEqual(['done', ['logged']]);
    });

    test.each<[string, number, (db: Subject) => Promise<unknown>]>([
      ['a pending write', LIMIT_MS, async (db) => db.query(note('first'))],
      ['markWrite()', LIMIT_MS, async () => markWrite()],
      ['a timeout no longer than the margin', 40, async () => {}],
    ])('cancels no query and no wait under %s', async (_name, limitMs, prepare) => {
      const db = await poolOf();
      const request = await beginRequest('POST', limitMs);
      await request.run(() => prepare(db));
      const runNap = () => outcomeOf(request.run(() => db.query(server.nap(0.25))));
      const outcomes = [runNap(), runNap()];
      await until(server.sleepers);
      request.advanceClock(limitMs - 1);
      expect(await Promise.all(outcomes)).toEqual(['done', 'done']);
    });

    test('never cancels a COMMIT', async () => {
      const { db, relay } = await relayedPool();
      await db.transaction((query) => query(server.nap(0)));
      const request = await beginRequest('GET');
      const work = (query: Query) => query(note('kept')).then(relay.holdAnswers);
      const outcome = outcomeOf(request.run(() => db.transaction(work)));
      await until(async () => (await server.notes()).length);
      request.advanceClock(INTO_MARGIN_MS);
      await waitForDueTimers();
      relay.resume();
      expect([await outcome, relay.cancels]).toEqual(['done', 0]);
    });

    test("gives a GET's INSERT its real result if that beat the cancel", async () => {
      const { db, relay } = await relayedPool();
      await db.query(note('won'));
      await server.run('DELETE FROM notes');
      const request = await beginRequest('GET');
      relay.holdAnswers();
      const outcome = outcomeOf(request.run(() => db.query(note('won'))));
      await until(async () => (await server.notes()).length);
      request.advanceClock(INTO_MARGIN_MS);
      await until(() => relay.cancels);
      relay.resume();
      expect(await outcome).toBe('done');
    });

    test('is not taken from a step, whose read fails just ahead of it', async () => {
      const db = await poolOf();
      const request = await beginRequest('GET', 60_000);
      const step = request.run(() =>
        withDeadline(LIMIT_MS, () => outcomeOf(db.query(server.SLEEP))),
      );
      await until(server.sleepers);
      request.advanceClock(LIMIT_MS - 1);
      await waitForDueTimers();
      expect(await server.sleepers()).toBe(1);
      request.advanceClock(1);
      expect(await step).toBe('stopped');
    });
  });
}
