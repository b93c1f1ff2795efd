import path from 'node:path';
import { DataSource } from 'typeorm';
import { runProgram } from '../../core/test/support/child';
import { afterTest, failureOf, serve, until } from '../../core/test/support/servers';
import { deadlinePool } from '../src';
import { called, SLEEP, usePostgres, VERSIONS } from './support/postgres';
import { TestRequest } from '../../sql/test/support/request';

const database = usePostgres();

describe.each(['OpenTelemetry', 'dd-trace'])('%s', (tracer) => {
  test.each(['before', 'after'])('sees queries and waits if it patches %s us', async (order) => {
    const agent = await serve((req, res) => req.resume().on('end', () => res.end('{}')));
    Object.assign(process.env, {
      DD_TRACE_AGENT_URL: agent,
      DD_INSTRUMENTATION_TELEMETRY_ENABLED: 'false',
      DD_REMOTE_CONFIGURATION_ENABLED: 'false',
      DD_CRASHTRACKING_ENABLED: 'false',
      DD_TRACE_STARTUP_LOGS: 'false',
    });
    const args = [tracer, `${database.config.port}`, order];
    const program = runProgram(path.join(__dirname, 'programs/traced.ts'), args);
    const { results, code, statements, longestWaitMs } = JSON.parse(await program.firstLine());

    expect([results, code]).toEqual([[[{ called: 1 }], [{ waited: 2 }]], 'ERR_DEADLINE_EXCEEDED']);
    expect(statements).toEqual(
      expect.arrayContaining(['SELECT $1::int AS called', 'SELECT $1::int AS waited', SLEEP]),
    );
    expect(longestWaitMs).toBeGreaterThan(250);
  });
});

describe.each(VERSIONS)('%s', (_name, pg) => {
  test.each(['before', 'after'])('calls wrappers put on the objects %s ours', async (order) => {
    const seen: string[] = [];
    const wrap = (target: any, owner: string, name: string) => {
      const replaced = target[name];
      target[name] = function (...args: unknown[]) {
        seen.push(`${owner}.${name}`);
        return replaced.apply(this, args);
      };
    };
    const pool = new pg.Pool(database.config);
    afterTest(() => pool.end());
    const wrapPool = () => ['connect', 'query'].forEach((name) => wrap(pool, 'pool', name));
    if (order === 'before') {
      wrapPool();
      pool.on('connect', (client) => wrap(client, 'client', 'query'));
    }
    deadlinePool(pool);
    if (order === 'after') {
      wrapPool();
      const client = await pool.connect();
      wrap(client, 'client', 'query');
      client.release();
      seen.length = 0;
    }

    const request = await TestRequest.begin();
    const failure = failureOf(request.run(() => pool.query(SLEEP)));
    await until(database.sleepers);
    await request.expire();
    expect(await failure).toEqual(request.failure);
    expect(seen.slice(0, 3)).toEqual(['pool.query', 'pool.connect', 'client.query']);
  });

  test("leaves the user's 'error' listeners on a client that it closes", async () => {
    const pool = database.pool({}, pg);
    const listener = () => {};
    pool.on('connect', (client) => client.on('error', listener));
    const request = await TestRequest.begin();
    const client = await request.run(() => pool.connect());
    await request.expire();
    await failureOf(request.run(() => client.query('SELECT 1')));
    await until(() => pool.totalCount === 0);

    expect(client.listeners('error')).toContain(listener);
    // With no listener on the pool, this would throw if the pool passed it on.
    client.emit('error', new Error('A last error of the closed connection'));
  });

  test('reads a config when it is given, and leaves its callback as it was', async () => {
    const request = await TestRequest.begin();
    const client = await request.run(() => database.pool({}, pg).connect());
    const config: any = { text: 'SELECT $1::int n' };
    const queries = request.run(() =>
      [1, 2, 3].map((n) => client.query(Object.assign(config, { values: [n] }))),
    );
    expect((await Promise.all(queries)).map(({ rows }: any) => rows[0].n)).toEqual([1, 2, 3]);

    const [, result] = await called((callback) =>
      request.run(() => client.query(Object.freeze({ ...config, callback }))),
    );
    expect(result.rows).toEqual([{ n: 3 }]);
    client.release();
  });
});

test("TypeORM's runner is released by a finally that first resets a setting", async () => {
  const { user: username, ...address } = database.config;
  const db = await new DataSource({ type: 'postgres', ...address, username }).initialize();
  afterTest(() => db.destroy());
  deadlinePool((db.driver as any).master);
  const runner = db.createQueryRunner();
  const request = await TestRequest.begin();
  const failure = failureOf(
    request.run(async () => {
      try {
        await runner.query("SET search_path = 'tenant'");
        await runner.query(SLEEP);
      } finally {
        await runner.query('RESET search_path');
        await runner.release();
      }
    }),
  );
  await until(database.sleepers);
  await request.expire();

  expect([(await failure).query, runner.isReleased]).toEqual([SLEEP, true]);
  expect(await db.query('SHOW search_path')).not.toEqual([{ search_path: 'tenant' }]);
});
