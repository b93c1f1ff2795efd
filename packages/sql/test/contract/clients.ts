import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { markWrite, retry, withDeadline, withoutDeadline } from '../../../core/src';
import { backend, client as http } from '../../../core/test/support/backend';
import { afterTest, failureOf, sleep, until } from '../../../core/test/support/servers';
import { skippableClock } from '../../../core/test/support/skippable-clock';
import { TestRequest } from '../support/request';
import { note } from '../support/servers';
import { seeded } from './faults';
import { type Harness, outcomeOf, toolsFor } from './harness';

type Within = (work: () => Promise<any>) => Promise<any>;

/** It waits for a write's outcome, so no 504 takes the place of a reply that begins late. */
const PATIENT_CALLER = { 'X-Timeout-Ms': 25, 'X-Timeout-Grace-Ms': 60_000 };

/** A request that has no grace until it marks a write. */
const YET_TO_WRITE = { method: 'POST', graceMs: 60_000, assumeWrites: false };

/** Ends a reply with more than the buffers of a socket hold. */
const endUnread = (res: ServerResponse) => void res.end(Buffer.alloc(2 ** 26));

export function clients(harness: Harness) {
  const { server } = harness;
  const { poolOf, relayedPool, idOf, expireInSleep } = toolsFor(harness);

  /** Checks a client out of a pool of one for a request, and runs `statements` on it. */
  async function borrowedBy(options: object, ...statements: string[]) {
    const db = await poolOf();
    const id = await idOf(db);
    const request = await TestRequest.begin(options);
    const client = await request.run(() => db.borrow());
    const run = (sql: string) => request.run(() => client.query(sql));
    for (const sql of statements) await run(sql);
    return { db, request, client, run, wasKept: async () => (await idOf(db)) === id };
  }

  const borrowed = (...statements: string[]) => borrowedBy({}, ...statements);

  /** Gives a function that moves the clock on, and waits for the timers that are then due. */
  function timeSkipper() {
    const skip = skippableClock();
    return async (ms: number) => {
      skip(ms);
      await sleep(10);
      // Their alarms ring after the timers of that turn, which may include the one of the sleep.
      await new Promise(setImmediate);
    };
  }

  /** Moves the clock on, and leaves the timers as they were set. */
  function outrunTimers(ms: number) {
    const clock = performance.now;
    afterTest(() => void (performance.now = clock));
    performance.now = () => clock() + ms;
  }

  /** Marks a write, and checks out a client in a step that is up before its timer has fired. */
  async function borrowInLateStep(db: Awaited<ReturnType<typeof poolOf>>) {
    let client: any;
    const work = async () => {
      client = await db.borrow();
      markWrite();
      void withoutDeadline(() => client.query(server.nap(0.05)));
      outrunTimers(60_000);
      await client.query('BEGIN');
    };
    expect(await outcomeOf(withDeadline(60_000, work))).toBe('stopped');
    return client;
  }

  /** Has a request mark a write while the `stall` on its client is being cancelled. */
  async function gainsGrace(
    graceMs: number,
    stall: (client: any) => Promise<unknown>,
    { within = (work) => work(), ...options }: { within?: Within; [option: string]: unknown } = {},
  ) {
    const { db, relay } = await relayedPool();
    const request = await TestRequest.begin({ method: 'POST', graceMs, ...options });
    const client = await request.run(() => within(() => db.borrow()));
    relay.onCancel = 'hold';
    const outcome = outcomeOf(request.run(() => stall(client)));
    await until(server.sleepers);
    void request.expire();
    await until(() => relay.cancels);
    request.run(markWrite);
    await relay.passCancels();
    expect(await outcome).toBe('stopped');
    return { db, request, client };
  }

  describe('a checked-out client', () => {
    test('runs statements that nobody awaits in order, even after its release', async () => {
      const { db, client, run } = await borrowed();
      for (const sql of ['BEGIN', note('a'), note('b'), 'COMMIT']) void run(sql);
      client.release();
      expect(await db.query('SELECT text FROM notes')).toHaveLength(2);
    });

    test('fails its running and its waiting statements when its connection is lost', async () => {
      const { client, run } = await borrowed();
      const outcomes = [server.SLEEP, note('never')].map((sql) => outcomeOf(run(sql)));
      await until(server.sleepers);
      await server.disconnectAll();
      for (const outcome of outcomes) expect(await outcome).toMatch(/^failed/);
      client.release();
      expect(await server.notes()).toEqual([]);
    });

    test.each(['refused', 'cancelled'])(
      'frees its place when a statement is %s, though it is not released',
      async (how) => {
        const { db, request, client, run } = await borrowed('BEGIN', note('half'));
        if (how === 'refused') await request.expire();
        else void until(server.sleepers).then(request.expire);
        expect(await outcomeOf(run(server.SLEEP))).toBe('stopped');
        await db.query('COMMIT');
        client.release();
        expect([await server.notes(), await server.isUnlocked()]).toEqual([[], true]);
      },
    );

    // Drizzle releases nothing if its BEGIN fails.
    describe.each<[string, Within]>([
      ['under the deadline of its borrower', (work) => work()],
      ['in a step of its own', (work) => withDeadline(600_000, work)],
    ])('that is not released after a statement %s', (_where, within) => {
      test("frees its place though the borrower's step ends before its timer has fired", async () => {
        const db = await poolOf();
        const limitMs = 60_000;
        const work = async () => {
          const client = await db.borrow();
          await within(() => {
            void withoutDeadline(() => client.query(server.nap(0.05)));
            outrunTimers(limitMs);
            return client.query('BEGIN');
          });
        };
        expect(await outcomeOf(withDeadline(limitMs, work))).toBe('stopped');
        await until(() => db.busy() === 0);
      });

      test('frees its place at the end of a grace that was gained during the cancel', async () => {
        const { db } = await gainsGrace(200, (client) => within(() => client.query(server.SLEEP)));
        await until(() => db.busy() === 0);
      });
    });

    test('frees its place at the end of such a grace, though it has been rolled back', async () => {
      const { db, client, request } = await gainsGrace(500, (one) => one.query(server.SLEEP));
      await request.run(() => client.query('ROLLBACK'));
      await until(() => db.busy() === 0);
    });

    test('takes the next write of a request that gained a grace during the cancel', async () => {
      const { client, request } = await gainsGrace(60_000, (one) => one.query(server.SLEEP));
      await request.run(() => client.query(note('next')));
      client.release();
      expect(await server.notes()).toEqual(['next']);
    });

    test('is kept for as long as a later call extends such a grace', async () => {
      const pass = timeSkipper();
      const { url } = await backend();
      const { db, client, request } = await gainsGrace(60_000, (one) => one.query(server.SLEEP));
      await request.run(() => client.query(note('order')));
      await request.run(() => http.post(url, {}, { deadline: { graceMs: 120_000 } }));
      await pass(90_000);
      await request.run(() => client.query(note('record')));
      expect(await server.notes()).toEqual(['order', 'record']);
      await pass(90_000);
      await until(() => db.busy() === 0);
    });

    test('is kept past such a grace for writes with no deadline, until they cease', async () => {
      const pass = timeSkipper();
      const { db, client, request } = await gainsGrace(60_000, (one) => one.query(server.SLEEP));
      for (const text of ['a', 'b', 'c']) {
        await request.run(() => withoutDeadline(() => client.query(note(text))));
        await pass(40_000);
      }
      expect(await server.notes()).toEqual(['a', 'b', 'c']);
      await pass(40_000);
      await until(() => db.busy() === 0);
    });

    describe.each<[string, Within]>([
      ['by the handler', (work) => work()],
      ['in a step', (work) => withDeadline(600_000, work)],
    ])('that was checked out %s of a request that streams after such a grace', (_how, within) => {
      const headers = PATIENT_CALLER;
      const stall = (client: any) => client.query(server.SLEEP);

      test.each(['before', 'after'])('is kept if the reply begins %s a write', async (when) => {
        const pass = timeSkipper();
        const { client, request } = await gainsGrace(60_000, stall, { headers, within });
        if (when === 'before') request.res.write('part');
        await request.run(() => client.query(note('first')));
        request.res.write('part');
        await pass(90_000);
        await request.run(() => client.query(note('last')));
        client.release();
        expect(await server.notes()).toEqual(['first', 'last']);
      });

      test.each<[string, (res: ServerResponse) => unknown]>([
        ['its reply is still on its way', endUnread],
        ['its caller has left', (res) => once(res.destroy(), 'close')],
      ])('takes a last write within the grace when %s', async (_when, finish) => {
        const pass = timeSkipper();
        const options = { headers, within, cancelOnDisconnect: true };
        const { client, request } = await gainsGrace(60_000, stall, options);
        request.stopReading();
        request.res.write('part');
        await request.run(() => client.query(note('first')));
        await pass(90_000);
        await finish(request.res);
        await pass(40_000);
        await request.run(() => withoutDeadline(() => client.query(note('last'))));
        client.release();
        expect(await server.notes()).toEqual(['first', 'last']);
      });

      test('frees its place though the caller never reads the reply', async () => {
        const pass = timeSkipper();
        const { db, request } = await gainsGrace(60_000, stall, { headers, within });
        request.stopReading();
        request.res.write('part');
        await pass(90_000);
        endUnread(request.res);
        await pass(90_000);
        await until(() => db.busy() === 0);
        expect(request.res.writableFinished).toBe(false);
      });

      test('frees its place after the reply has ended, though it is not released', async () => {
        const pass = timeSkipper();
        const { db, client, request } = await gainsGrace(60_000, stall, { headers, within });
        request.res.write('part');
        await request.run(() => client.query(note('first')));
        await pass(90_000);
        request.end();
        await request.reply;
        await pass(130_000);
        await until(() => db.busy() === 0);
      });
    });

    test('frees its place when its step is up in a request that is not enforced', async () => {
      const db = await poolOf();
      const request = await TestRequest.begin({ method: 'POST', enforce: false, graceMs: 200 });
      await request.run(() => borrowInLateStep(db));
      request.end();
      await request.expire();
      await until(() => db.busy() === 0);
    });

    test('is kept for a step that outlives the grace of its request', async () => {
      const pass = timeSkipper();
      const db = await poolOf();
      const request = await TestRequest.begin({ method: 'POST', limitMs: 100_000 });
      const work = async () => {
        const client = await borrowInLateStep(db);
        request.end();
        await request.reply;
        await client.query(note('first'));
        await pass(200_000);
        await client.query(note('last'));
        client.release();
      };
      await request.run(() => withDeadline(600_000, work));
      expect(await server.notes()).toEqual(['first', 'last']);
    });

    test('ends a stopped transaction with the grace, though its request then streams', async () => {
      const pass = timeSkipper();
      const options = { ...YET_TO_WRITE, headers: PATIENT_CALLER };
      const { db, request, client } = await borrowedBy(options, 'BEGIN', note('half'));
      afterTest(() => client.release());
      const { signal } = request.deadline;
      void request.expire();
      await until(() => signal.aborted);
      request.res.write('part');
      await pass(90_000);
      await until(() => db.busy() === 0);
      expect([await server.notes(), await server.isUnlocked()]).toEqual([[], true]);
    });

    test('keeps an idle transaction for the whole grace of a late first write', async () => {
      const pass = timeSkipper();
      const { request, client } = await borrowedBy(YET_TO_WRITE, 'BEGIN', note('order'));
      await request.expire();
      await pass(40_000);
      request.run(markWrite);
      await pass(40_000);
      await request.run(() => client.query('COMMIT'));
      client.release();
      expect(await server.notes()).toEqual(['order']);
    });

    test('keeps a transaction for such a grace, though its step and handler have ended', async () => {
      const pass = timeSkipper();
      const { request, client } = await borrowedBy(YET_TO_WRITE, 'BEGIN');
      await request.run(() => withDeadline(600_000, () => client.query(note('order'))));
      await request.expire();
      await pass(40_000);
      request.run(markWrite);
      request.end();
      await pass(10_000);
      await pass(20_000);
      await request.run(() => client.query('COMMIT'));
      client.release();
      expect(await server.notes()).toEqual(['order']);
    });

    test('finishes a must-finish write that is ahead of a refused statement', async () => {
      const { request, client, run } = await borrowed();
      const write = withoutDeadline(() => client.query(server.slowNote('kept', 0.2)));
      const refused = outcomeOf(run(note('refused')));
      await request.expire();
      expect([await refused, await outcomeOf(write)]).toEqual(['stopped', 'done']);
      expect(await server.notes()).toEqual(['kept']);
    });

    test('refuses 5,000 waiting statements at the deadline', async () => {
      const { request, client } = await borrowed();
      const work = () => Promise.allSettled(Array(5000).fill(server.SLEEP).map(client.query));
      const results = request.run(work);
      await request.expire();
      expect((await results).filter(({ status }) => status === 'rejected')).toHaveLength(5000);
    });

    test('lets its clean-up succeed after a cancel, and leaves nothing to the next', async () => {
      const { db, request, client, run } = await borrowed(server.setting.set);
      let isReleased = false;
      const work = async () => {
        try {
          await run(server.SLEEP);
        } finally {
          await run(server.setting.unset);
          client.release();
          isReleased = true;
        }
      };
      expect([await expireInSleep(request, work), isReleased]).toEqual(['stopped', true]);
      expect((await db.query(server.setting.read))[0].value).not.toBe('set');
    });

    test('is used again after a cancel, if it has only read', async () => {
      const { request, client, run, wasKept } = await borrowed(server.nap(0));
      await expireInSleep(request, () => run(server.SLEEP).finally(() => client.release()));
      expect(await wasKept()).toBe(true);
    });

    test('is closed if it is released under code that may go on using it', async () => {
      const db = await poolOf();
      const client = await db.borrow();
      const controller = new AbortController();
      let resume: (() => void) | undefined;
      let abandoned!: Promise<unknown>;
      const work = async () => {
        await client.query(server.nap(0));
        await new Promise<void>((resolve) => (resume = resolve));
        await client.query('ROLLBACK');
      };
      const step = withDeadline(60_000, () => (abandoned = work()), { signal: controller.signal });
      await until(() => resume);
      controller.abort();
      await failureOf(step);
      client.release();

      await db.transaction(async (query) => {
        await query(note('next'));
        resume!();
        await outcomeOf(abandoned);
      });
      expect(await server.notes()).toEqual(['next']);
    });

    test("outlives a job's withDeadline that began after the checkout", async () => {
      const client = await (await poolOf()).borrow();
      let sleep!: Promise<unknown>;
      await failureOf(withDeadline(50, () => (sleep = client.query(server.SLEEP))));
      expect(await outcomeOf(sleep)).toBe('stopped');
      expect(await outcomeOf(client.query(server.nap(0.01)))).toBe('done');
      client.release();
    });

    test('has each attempt of retry() cancelled', async () => {
      const client = await (await poolOf()).borrow();
      const queries = [server.SLEEP];
      const options = { service: harness.name, attemptTimeoutMs: 300, retryOn: () => true };
      const rows = await retry(() => client.query(queries.shift() ?? server.nap(0)), options);
      client.release();
      expect([rows.length, await server.sleepers()]).toEqual([1, 0]);
    });
  });

  describe('the transaction of a checked-out client', () => {
    const BEGUN = ['BEGIN', note('first')];

    test('cannot seem to commit once it was rolled back, even with no deadline', async () => {
      const { request, client, run } = await borrowed(...BEGUN);
      await request.expire();
      await failureOf(run(server.nap(0)));
      request.end();
      const texts = ['COMMIT', 'ROLLBACK TO point', 'ROLLBACK'];
      const outcomes = await Promise.all(texts.map((sql) => outcomeOf(client.query(sql))));
      expect(outcomes).toEqual(['stopped', 'stopped', 'done']);
    });

    test('does not send the COMMIT that waits behind a cancelled statement', async () => {
      const { request, client, run } = await borrowed(...BEGUN);
      const work = () => Promise.allSettled([run(server.SLEEP)]).then(() => commit);
      const stopped = expireInSleep(request, work);
      const commit: Promise<unknown> = withoutDeadline(() => client.query('COMMIT'));
      commit.catch(() => {});
      expect([await stopped, await server.notes()]).toEqual(['stopped', []]);
    });

    test.each([[[]], [[note('audit')]]])(
      'cannot be committed from outside a cancelled request, after %j',
      async (statements) => {
        const { request, client } = await borrowed(...BEGUN);
        await request.expire();
        for (const sql of statements) await client.query(sql);
        expect(await outcomeOf(client.query('COMMIT'))).toBe('stopped');
        expect(await server.notes()).toEqual([]);
      },
    );

    test('can be rolled back from outside a cancelled request, and followed by another', async () => {
      const { request, client } = await borrowed(...BEGUN);
      await request.expire();
      for (const sql of ['ROLLBACK', 'BEGIN', note('audit'), 'COMMIT']) await client.query(sql);
      client.release();
      expect(await server.notes()).toEqual(['audit']);
    });

    test('outlives the deadline once a statement of it has run in withoutDeadline', async () => {
      const { request, client, run } = await borrowed(...BEGUN);
      await request.run(() =>
        withoutDeadline(async () => {
          await Promise.all([client.query(server.slowNote('second', 0.1)), request.expire()]);
          await client.query('COMMIT');
        }),
      );
      await failureOf(run(server.nap(0)));
      expect(await server.notes()).toEqual(['first', 'second']);
    });

    test('no longer ties its client to the deadline once it has committed', async () => {
      const { request, client } = await borrowed(...BEGUN, 'COMMIT');
      await request.expire();
      await client.query(note('second'));
      client.release();
      expect(await server.notes()).toEqual(['first', 'second']);
    });

    test.each(['in time', 'after the deadline'])(
      'is not passed on if released %s',
      async (when) => {
        const { db, request, client } = await borrowed(...BEGUN);
        if (when !== 'in time') await request.expire();
        client.release();
        await db.query('COMMIT');
        expect(await server.notes()).toEqual([]);
      },
    );
  });

  describe('a client that is kept for later requests', () => {
    async function useLater(client: { query(sql: string): Promise<unknown> }, sql: string) {
      const later = await TestRequest.begin({ limitMs: 60_000 });
      return outcomeOf(later.run(() => client.query(sql)));
    }

    test('obeys the deadline of none of them', async () => {
      const client = await (await poolOf()).borrow();
      const request = await TestRequest.begin();
      const write = outcomeOf(request.run(() => client.query(server.slowNote('shared', 0.1))));
      await request.expire();
      expect([await write, await useLater(client, note('later'))]).toEqual(['done', 'done']);
      client.release();
    });

    test.each<[string, string[], string[]]>([
      ['statement', [], []],
      ['transaction', ['BEGIN', note('half')], ['ROLLBACK']],
    ])("serves them after the first one's %s was stopped", async (_work, before, after) => {
      const { db, request, client, run } = await borrowed(...before);
      expect(await expireInSleep(request, () => run(server.SLEEP))).toBe('stopped');
      for (const sql of after) await run(sql);
      await db.query(note('a'));

      for (const text of ['b', 'c']) expect(await useLater(client, note(text))).toBe('done');
      expect([await server.notes(), db.busy()]).toEqual([['a', 'b', 'c'], 1]);
      client.release();
    });

    test("serves one that comes while the first one's statement is being cancelled", async () => {
      const { db, relay } = await relayedPool();
      const later = await TestRequest.begin({ limitMs: 60_000 });
      const request = await TestRequest.begin();
      const client = await request.run(() => db.borrow());
      relay.onCancel = 'hold';
      const first = expireInSleep(request, () => client.query(server.SLEEP));
      await until(() => relay.cancels);
      const second = outcomeOf(later.run(() => client.query(server.slowNote('later', 0.05))));
      await relay.passCancels();
      expect([await first, await second]).toEqual(['stopped', 'done']);
      client.release();
    });

    test('stays closed if the first one took a setting for made that was never sent', async () => {
      const { request, client, run } = await borrowed();
      await request.expire();
      await run(server.setting.set);
      expect(await useLater(client, server.setting.read)).toBe('stopped');
    });

    test.each<[string, () => string[]]>([
      ['a setting', () => [server.setting.set]],
      ['a transaction that is still taken to be open', () => ['BEGIN', note('half')]],
    ])('stays closed rather than go on without %s', async (_lost, statements) => {
      const { db, request, client, run } = await borrowed(...statements());
      await expireInSleep(request, () => run(server.SLEEP));
      await until(() => db.busy() === 0);
      expect(await useLater(client, 'COMMIT')).toBe('stopped');
    });
  });

  test.each(['hold', 'acknowledge'] as const)(
    'a late cancel that a proxy chose to %s does not reach the next borrower',
    async (onCancel) => {
      const { db, relay } = await relayedPool();
      const request = await TestRequest.begin();
      relay.onCancel = onCancel;
      const resume = await server.stall();
      const first = outcomeOf(request.run(() => db.query(note('first'))));
      await until(server.stalled);
      await request.expire();
      await until(() => relay.cancels);
      await resume();
      await first;

      const second = db.query(server.nap(0.2));
      await until(server.sleepers);
      await relay.passCancels();
      expect(Number((await second)[0].cut)).toBe(0);
    },
  );

  test('no borrower finds a setting or a transaction of 300 that were stopped at random', async () => {
    const db = await poolOf(3);
    const random = seeded(7);
    const { set, unset, read } = server.setting;
    const nap = server.nap(0.004);
    const scripts = [
      [nap],
      [set, nap, unset],
      ['BEGIN', set, note('half'), nap, unset, 'ROLLBACK'],
    ];

    async function borrow(script: string[], awaitsEach: boolean) {
      const client = await db.borrow();
      try {
        if (awaitsEach) for (const sql of script) await client.query(sql);
        else await Promise.all(script.map(client.query));
      } finally {
        client.release();
      }
    }

    let left = 300;
    const outcomes = new Set<string>();
    async function racer() {
      while (left-- > 0) {
        const script = scripts[Math.floor(random() * scripts.length)];
        let work!: Promise<unknown>;
        const begin = () => (work = borrow(script, random() < 0.7));
        await withDeadline(1 + 10 * random(), begin).catch(() => {});
        outcomes.add(await outcomeOf(work));
      }
    }
    async function bystander() {
      while (left > 0) {
        const client = await db.borrow();
        const [{ value }] = await client.query(read);
        await client.query('COMMIT').finally(() => client.release());
        expect(value).not.toBe('set');
      }
    }
    await Promise.all([racer(), racer(), racer(), bystander()]);

    expect(outcomes).toContain('stopped');
    expect([[...outcomes].filter((one) => /^failed/.test(one)), await server.notes()]).toEqual([
      [],
      [],
    ]);
  }, 60_000);
}
