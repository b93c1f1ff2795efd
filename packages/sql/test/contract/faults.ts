import { withDeadline } from '../../../core/src';
import { afterTest, until } from '../../../core/test/support/servers';
import { TestRequest } from '../support/request';
import { note } from '../support/servers';
import { type Harness, outcomeOf, type Query, type Subject, toolsFor } from './harness';

/** Park and Miller's generator, so that every run tries the same timings. */
export function seeded(seed: number) {
  return () => (seed = (seed * 48271) % 2147483647) / 2147483647;
}

export function faults(harness: Harness) {
  const { server } = harness;
  const { poolOf, relayedPool, expireInSleep } = toolsFor(harness);

  /** Waits until `db` can have `max` connections at once, so none of its places has leaked. */
  async function expectRoomFor(max: number, db: Subject) {
    await until(async () => (await outcomeOf(db.query(server.nap(0)))) === 'done');
    let inside = 0;
    const meet = () => (inside++, until(() => inside === max));
    await Promise.all(Array.from({ length: max }, () => db.transaction(meet)));
  }

  describe('nothing crashes and no place leaks', () => {
    test.each([
      ['a connection is killed', () => server.disconnectAll()],
      ['the server restarts', () => server.restart()],
    ])('when %s', async (_fault, fault) => {
      const db = await poolOf(3);
      let resume: (() => void) | undefined;
      const idle = async (query: Query) => {
        await query(note('half'));
        await new Promise<void>((resolve) => (resume = resolve));
      };
      const run = (work: () => Promise<unknown>) => outcomeOf(withDeadline(60_000, work));
      const outcomes = [run(() => db.transaction(idle)), run(() => db.query(server.SLEEP))];
      await until(async () => resume && (await server.sleepers()));
      await fault();
      resume!();

      expect(await Promise.all(outcomes)).toEqual([
        expect.stringMatching(/^failed/),
        expect.stringMatching(/^failed/),
      ]);
      await expectRoomFor(3, db);
      expect(await server.notes()).toEqual([]);
      const sleep = () => db.query(server.SLEEP);
      expect(await expireInSleep(await TestRequest.begin(), sleep)).toBe('stopped');
    });

    test('when the server turns a cancel down', async () => {
      const { db, relay } = await relayedPool();
      afterTest(server.disconnectAll);
      relay.onCancel = 'refuse';
      const sleep = () => db.query(server.SLEEP);
      expect(await expireInSleep(await TestRequest.begin(), sleep)).toBe('unknown');
      expect(relay.cancels).toBeLessThanOrEqual(4);
      await expectRoomFor(1, db);
    });

    test('when the connection is lost during a cancel', async () => {
      const { db, relay } = await relayedPool();
      afterTest(server.disconnectAll);
      relay.onCancel = 'drop';
      const outcome = expireInSleep(await TestRequest.begin(), () => db.query(server.SLEEP));
      await until(() => relay.cancels);
      relay.reset();
      expect(await outcome).toMatch(/^failed/);
      await expectRoomFor(1, db);
    });

    test('when the server has no room for another connection', async () => {
      const db = await poolOf(1);
      const cold = await harness.open({ ...server.config, max: 2 });
      afterTest(() => cold.end());
      const makeRoom = await server.fill();
      afterTest(() => makeRoom().then(server.disconnectAll));

      const tries = [1, 2, 3, 4].map(() => outcomeOf(cold.query(server.nap(0))));
      // A pool that connects at set-up has some connections already.
      for (const outcome of await Promise.all(tries)) expect(outcome).toMatch(/^done|^failed/);
      // PostgreSQL takes a cancel even now. MySQL has no room for the connection that a KILL needs.
      const outcome = await expireInSleep(await TestRequest.begin(), () => db.query(server.SLEEP));
      expect(outcome).toBe(server.service === 'postgres' ? 'stopped' : 'unknown');

      await makeRoom();
      await expectRoomFor(1, db);
      await expectRoomFor(2, cold);
    });
  });

  test('under overload, cancels use a bounded number of connections', async () => {
    const { db, relay } = await relayedPool(4);
    for (let wave = 0; wave < 5; wave++) {
      const request = await TestRequest.begin();
      const reads = request.run(() => Array.from({ length: 40 }, () => db.query(server.SLEEP)));
      const outcomes = Promise.all(reads.map(outcomeOf));
      await until(async () => (await server.sleepers()) === 4);
      await request.expire();
      // A busy server may take over a second to heed a cancel.
      for (const outcome of await outcomes) expect(outcome).toMatch(/^(stopped|unknown)$/);
      await until(async () => (await server.sleepers()) === 0);
    }
    // The pool's, the replacements of those that are being closed, and one for KILLs or each cancel.
    expect(relay.peak).toBeLessThanOrEqual(server.service === 'mysql' ? 9 : 12);
  });

  test('1,000 races between a cancel and the end of its statement harm nobody', async () => {
    const db = await poolOf(4);
    const random = seeded(2024);
    const NAP = 0.002;
    const noted: string[] = [];
    const unknown: string[] = [];
    const tally: Record<string, number> = { done: 0, stopped: 0 };
    const kinds = [
      async () => expect(Number((await db.query(server.nap(NAP)))[0].cut)).toBe(0),
      (id: string) => db.query(server.slowNote(id, NAP)),
      (id: string) => db.transaction((query) => query(server.slowNote(id, NAP))),
    ];
    // Each limit follows its statement's time, so that the two cross on a machine of any speed.
    const limitsMs = kinds.map(() => 4);

    let left = 1000;
    async function racer() {
      while (left-- > 0) {
        const id = `${left}`;
        const kind = Math.floor(random() * kinds.length);
        // withDeadline rejects at expiry whatever happens; the work's own promise has the outcome.
        let work: Promise<unknown> | undefined;
        const limitMs = limitsMs[kind] * (0.5 + random());
        await withDeadline(limitMs, () => (work = kinds[kind](id))).catch(() => {});
        const outcome = await outcomeOf(work!);
        limitsMs[kind] *= outcome === 'done' ? 0.95 : 1.05;
        tally[outcome] = (tally[outcome] ?? 0) + 1;
        if (kind > 0 && outcome === 'done') noted.push(id);
        if (outcome === 'unknown') unknown.push(id);
      }
    }
    // It takes over the racers' connections, so a late cancel would hit it, and it would commit a
    // transaction that one of them had left open.
    async function bystander() {
      while (left > 0) {
        await db.transaction(async (query) => {
          expect(Number((await query(server.nap(NAP)))[0].cut)).toBe(0);
        });
      }
    }
    await Promise.all([racer(), racer(), racer(), bystander()]);

    const notes = (await server.notes()).filter((id) => !unknown.includes(id));
    expect(notes.sort()).toEqual(noted.sort());
    // Only a machine that stands still for a second leaves an outcome unknown.
    expect(Object.keys(tally).filter((key) => key !== 'unknown')).toEqual(['done', 'stopped']);
    expect(Math.min(tally.done, tally.stopped)).toBeGreaterThan(200);
    await expectRoomFor(4, db);
  }, 120_000);
}
