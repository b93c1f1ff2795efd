import { failureOf, sleep, until } from '../../core/test/support/servers';
import { pgBouncerTo } from './support/pgbouncer';
import { note, SLEEP, usePostgres, VERSIONS } from './support/postgres';
import { relayTo } from '../../sql/test/support/relay';
import { TestRequest } from '../../sql/test/support/request';

const database = usePostgres();

describe.each(VERSIONS)('%s', (_name, pg) => {
  describe.each(['session', 'transaction'] as const)('behind PgBouncer in %s mode', (mode) => {
    async function setUp() {
      const relay = await relayTo(database.config.port);
      const bouncer = await pgBouncerTo(relay.port, mode);
      const pool = database.pool({ max: 1, port: bouncer.port }, pg);
      return { relay, bouncer, pool, request: await TestRequest.begin() };
    }

    test('a statement is cancelled, and its transaction reaches nobody else', async () => {
      const { pool, request } = await setUp();
      const failure = failureOf(request.run(() => pool.query(`BEGIN; ${note('first')}; ${SLEEP}`)));
      await until(database.sleepers);
      await request.expire();

      expect(await failure).toEqual(request.failure);
      await pool.query(`${note('second')}; COMMIT`);
      expect(await database.notes()).toEqual(['second']);
    });

    test('PgBouncer outlives a cancel that the server takes 1.5 s to accept', async () => {
      const { relay, bouncer, pool, request } = await setUp();
      relay.onCancel = 'hold';
      const failure = failureOf(request.run(() => pool.query(SLEEP)));
      await until(database.sleepers);
      await request.expire();
      await sleep(1500);
      expect((await failure).code).toBe('ERR_OUTCOME_UNKNOWN');

      await relay.passCancels();
      await database.sleepGoneAt();
      await pool.query('SELECT 1');
      expect(bouncer.isRunning()).toBe(true);
    });
  });
});
