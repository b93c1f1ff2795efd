import { backend, plainPost } from '../../../core/test/support/backend';
import { recordEvents, until } from '../../../core/test/support/servers';
import { TestRequest } from '../support/request';
import { note } from '../support/servers';
import { type Harness, outcomeOf, type Subject, toolsFor } from './harness';

type Work = (db: Subject) => Promise<unknown>;

export function writes(harness: Harness) {
  const { server } = harness;
  const { poolOf, expireInSleep } = toolsFor(harness);
  const post = (options = {}) => TestRequest.begin({ method: 'POST', ...options });

  /** Does `first` in time, and tries an INSERT after the 504. */
  async function afterExpiry(db: Subject, first: Work, options = {}) {
    const events = recordEvents();
    const request = await post(options);
    await request.run(() => first(db));
    const status = await request.expire();
    const outcome = await outcomeOf(request.run(() => db.query(note('second'))));
    return [status, events.find(({ type }) => type === 'request.expired').write, outcome];
  }

  describe('a write request', () => {
    const placeOrder: Work = (db) => db.query("SELECT place_order('first') AS placed");
    beforeEach(async () => {
      await server.run(server.CREATE_FUNCTION);
      await server.run('DROP TABLE IF EXISTS copied');
    });

    test.each<[string, string, Work]>([
      ['a lone INSERT', 'seen', (db) => db.query(note('first'))],
      ['a COMMIT', 'seen', (db) => db.transaction((query) => query(note('first')))],
      ['CREATE TABLE AS', 'seen', (db) => db.query('CREATE TABLE copied AS SELECT 1 AS n')],
      ['a function that may write', 'assumed', placeOrder],
      ['that, and an INSERT', 'seen', (db) => placeOrder(db).then(() => db.query(note('a')))],
    ])('is seen through after %s', async (_write, kind, first) => {
      expect(await afterExpiry(await poolOf(), first)).toEqual([504, kind, 'done']);
      expect(await server.notes()).toContain('second');
    });

    test.each<[string, Work]>([
      ['an INSERT', (db) => db.query(note('first'))],
      ['a transaction with an INSERT', (db) => db.transaction((query) => query(note('first')))],
    ])('is what a GET becomes once it has completed %s', async (_write, first) => {
      const outcome = await afterExpiry(await poolOf(), first, { method: 'GET' });
      expect([outcome, await server.notes()]).toEqual([
        [504, 'seen', 'done'],
        ['first', 'second'],
      ]);
    });

    test('is what a GET becomes once it has posted for a token', async () => {
      const { url } = await backend();
      const outcome = await afterExpiry(await poolOf(), () => plainPost(url), { method: 'GET' });
      expect([outcome, await server.notes()]).toEqual([[504, 'seen', 'done'], ['second']]);
    });

    test.each<[string, Work, object?]>([
      ['a read', (db) => db.query('SELECT count(*) AS n, lower(max(text)) AS last FROM notes'), {}],
      [
        'a change that was rolled back',
        (db) =>
          outcomeOf(
            db.transaction((query) => query(note('a')).then(() => query('SELECT * FROM missing'))),
          ),
        {},
      ],
      ['a function, with assumeWrites: false', placeOrder, { assumeWrites: false }],
      ['a function, if it is a GET', placeOrder, { method: 'GET' }],
      [
        'a transaction that only read, if it is a GET',
        (db) => db.transaction((query) => query('SELECT 1 AS n')),
        { method: 'GET' },
      ],
    ])('is stopped on time after %s', async (_work, first, options) => {
      expect(await afterExpiry(await poolOf(), first, options)).toEqual([
        504,
        undefined,
        'stopped',
      ]);
      expect(await server.notes()).not.toContain('second');
    });

    test('has its slow read cancelled, though a connection opens and a cancel is sent', async () => {
      const db = await poolOf(1);
      await server.disconnectAll();
      const request = await post();
      // The pool may first have to find out that its connection has ended.
      await until(async () => (await outcomeOf(db.query(server.nap(0)))) === 'done');

      expect(await expireInSleep(request, () => db.query(server.SLEEP))).toBe('stopped');
      expect(await outcomeOf(request.run(() => db.query(note('late'))))).toBe('stopped');
    });

    test('sends an INSERT that is still waiting for the connection of its first', async () => {
      const db = await poolOf(1);
      const resume = await server.stall();
      const request = await post();
      const both = () => Promise.all([db.query(note('a')), db.query(note('b'))]);
      const outcome = outcomeOf(request.run(both));
      await until(server.stalled);
      expect(await request.expire()).toBe(504);
      await resume();
      expect([await outcome, await server.notes()]).toEqual(['done', ['a', 'b']]);
    });

    test('goes on to its second INSERT after the database has stalled under the first', async () => {
      const db = await poolOf();
      const resume = await server.stall();
      const request = await post();
      const outcome = outcomeOf(
        request.run(() => db.query(note('a')).then(() => db.query(note('b')))),
      );
      await until(server.stalled);
      expect(await request.expire()).toBe(504);
      await server.run(server.nap(0.1));
      await resume();
      expect([await outcome, await server.notes()]).toEqual(['done', ['a', 'b']]);
    });

    test('is stopped at the end of its grace', async () => {
      const db = await poolOf();
      const request = await post({ graceMs: 200 });
      const startedAt = performance.now();
      const work = () => db.query(note('first')).then(() => db.query(server.SLEEP));
      expect(await expireInSleep(request, work)).toBe('stopped');
      expect(performance.now() - startedAt).toBeGreaterThan(200);
    });
  });
}
