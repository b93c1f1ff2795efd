import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { findProgram } from '../../core/test/support/programs';
import { afterTest, failureOf, sleep, until } from '../../core/test/support/servers';
import { called, note, usePostgres, VERSIONS } from './support/postgres';
import { relayTo } from '../../sql/test/support/relay';
import { TestRequest } from '../../sql/test/support/request';

// Only the pools under test wait for the standby, which is absent until a test starts it.
const database = usePostgres([
  'synchronous_standby_names=standby',
  'synchronous_commit=local',
  'max_prepared_transactions=2',
]);

const waitingForStandby = () => database.count("wait_event = 'SyncRep'");

function startStandby() {
  const folder = mkdtempSync(path.join(tmpdir(), 'timebound-standby-'));
  const { host, port, user } = database.config;
  const source = `host=${host} port=${port} user=${user} application_name=standby`;
  const args = ['--synchronous', '--directory', folder, '--dbname', source];
  const standby = spawn(findProgram('pg_receivewal', 'postgresql'), args, { stdio: 'ignore' });
  const exited = once(standby, 'exit');
  afterTest(async () => {
    standby.kill('SIGKILL');
    await exited;
    rmSync(folder, { recursive: true });
  });
}

describe.each(VERSIONS)('%s, while a commit waits for the standby', (_name, pg) => {
  async function setUp(options = {}) {
    const request = await TestRequest.begin(options);
    const relay = await relayTo(database.config.port);
    const config = { max: 1, port: relay.port, options: '-c synchronous_commit=on' };
    const pool = database.pool(config, pg);
    return { relay, pool, request, client: await request.run(() => pool.connect()) };
  }

  afterEach(async () => {
    const { rows } = await database.observer.query('SELECT gid FROM pg_prepared_xacts');
    for (const { gid } of rows) await database.observer.query(`ROLLBACK PREPARED '${gid}'`);
  });

  test.each([
    'COMMIT',
    'end work',
    '/* traced */ commit;',
    "PREPARE TRANSACTION 'order'",
    `${note('second')}; COMMIT`,
    { name: 'commit' },
  ])('%j is not cancelled, and succeeds once the standby has it', async (commit) => {
    const { relay, request, client } = await setUp();
    await client.query({ name: 'commit', text: 'COMMIT' });
    await request.run(() => client.query(`BEGIN; ${note('first')}`));
    const committed = request.run(() => client.query(commit as string));
    await until(waitingForStandby);
    await request.expire();
    await sleep(50);
    expect(await waitingForStandby()).toBe(1);

    startStandby();
    await committed;
    client.release();
    expect(relay.cancels).toBe(0);
  });

  test('a COMMIT has an unknown outcome once the grace is over, and frees its place', async () => {
    const { relay, pool, request, client } = await setUp({ graceMs: 1300 });
    const failure = failureOf(request.run(() => client.query(`BEGIN; ${note('first')}; COMMIT`)));
    await until(waitingForStandby);
    const expiredAt = performance.now();
    await request.expire();

    expect(await failure).toMatchObject({ code: 'ERR_OUTCOME_UNKNOWN', cause: request.failure });
    expect(performance.now() - expiredAt).toBeGreaterThan(1250);
    expect([relay.cancels, pool.totalCount]).toEqual([0, 0]);
    startStandby();
    await until(async () => (await database.notes()).length);
  });

  test.each<[string, (client: any) => Promise<unknown[]>]>([
    ['a promise', (client) => failureOf(client.query(note('lone'))).then((error) => [error])],
    ['a callback', (client) => called((done) => client.query(note('lone'), done))],
    ['a pg.Query', (client) => called((done) => client.query(new pg.Query(note('lone'), done)))],
  ])('a lone statement is not reported as replicated to %s', async (_form, insert) => {
    const { request, client } = await setUp();
    const outcome = request.run(() => insert(client));
    await until(waitingForStandby);
    await request.expire();

    const [error] = await outcome;
    expect(error).toMatchObject({ code: 'ERR_OUTCOME_UNKNOWN', cause: request.failure });
    await until(async () => (await database.notes()).length);
  });
});
