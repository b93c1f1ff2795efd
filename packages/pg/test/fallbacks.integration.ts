// What the margin for a fallback does to code that holds a client, or shares a queue.

import PQueue from 'p-queue';
import { Pool } from 'pg';
import { withoutDeadline } from '../../core/src';
import { afterTest, failureOf, sleep, until } from '../../core/test/support/servers';
import { outcomeOf } from '../../sql/test/contract/harness';
import { TestRequest } from '../../sql/test/support/request';
import { note, SLEEP, usePostgres } from './support/postgres';

const database = usePostgres();

/** Runs `work` in a request, whose clock moves to 20 ms before the deadline once a query sleeps. */
async function runIntoMargin<Result>(work: (request: TestRequest) => Promise<Result>) {
  const request = await TestRequest.begin({ method: 'POST', limitMs: 100, assumeWrites: false });
  const result = request.run(() => work(request));
  await until(database.sleepers);
  request.advanceClock(80);
  return { request, result: await result };
}

test('without timebound, a query that times out gives its fallback', async () => {
  const pool = new Pool({ ...database.config, statement_timeout: 50 });
  afterTest(() => pool.end());
  expect(await pool.query(SLEEP).catch(() => 'fallback')).toBe('fallback');
});

test('a client that a fallback does not release is reclaimed', async () => {
  const pool = database.pool({ max: 1 });
  const { result } = await runIntoMargin(async (request) => {
    const client = await pool.connect();
    return outcomeOf(client.query(SLEEP)).finally(request.end);
  });
  expect([result, (await pool.query('SELECT 1')).rowCount]).toEqual(['stopped', 1]);
});

test('a COMMIT with no deadline is refused once the margin has cancelled other work', async () => {
  const pool = database.pool();
  const { result: client, request } = await runIntoMargin(async (request) => {
    const client = await pool.connect();
    await client.query('BEGIN');
    await client.query(note('debit'));
    await failureOf(pool.query(SLEEP));
    request.res.statusCode = 500;
    request.end();
    return client;
  });
  await request.reply;
  const outcome = await outcomeOf(client.query('COMMIT'));
  client.release();
  expect([outcome, await database.notes()]).toEqual(['stopped', []]);
});

test('a wait keeps no margin while its request runs a transaction through the pool', async () => {
  const pool = database.pool({ max: 1 });
  await runIntoMargin(async () => {
    const statements = ['BEGIN', 'SELECT pg_sleep(0.25)', note('kept'), 'COMMIT'];
    await Promise.all(statements.map((sql) => pool.query(sql)));
  });
  expect(await database.notes()).toEqual(['kept']);
});

test("a shared queue's next query does not fail with the request before it", async () => {
  const pool = database.pool();
  const queue = new PQueue({ concurrency: 1 });
  let next!: Promise<string>;
  const { request } = await runIntoMargin(async (request) => {
    const first = queue.add(() => pool.query(SLEEP));
    next = withoutDeadline(() => outcomeOf(queue.add(() => pool.query('SELECT pg_sleep(0.2)'))));
    await failureOf(first);
    request.res.statusCode = 500;
    request.end();
  });
  await sleep(20);
  await request.expire();
  expect(await next).toBe('done');
});
