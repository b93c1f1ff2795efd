import { Readable, Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Kysely, PostgresDialect, sql } from 'kysely';
import copy from 'pg-copy-streams';
import Cursor from 'pg-cursor';
import QueryStream from 'pg-query-stream';
import { isDeadlineExceeded } from '../../core/src';
import { failureOf, sleep, until } from '../../core/test/support/servers';
import { usePostgres } from './support/postgres';
import { TestRequest } from '../../sql/test/support/request';

const database = usePostgres();

const ENDLESS = 'SELECT generate_series(1, 1e12)';
const discard = () =>
  new Writable({ objectMode: true, write: (_chunk, _encoding, done) => done() });

async function submit<Query>(query: Query) {
  const request = await TestRequest.begin();
  const pool = database.pool({ max: 1 });
  const client = await request.run(() => pool.connect());
  expect(request.run(() => client.query(query as any))).toBe(query);
  return { request, pool, client, query };
}

const allClosed = () => until(async () => (await database.count('true')) === 0);

test('a cursor that is read in time leaves its connection to the pool', async () => {
  const { query, client, pool, request } = await submit(new Cursor('SELECT generate_series(1, 3)'));
  expect([(await query.read(2)).length, (await query.read(2)).length]).toEqual([2, 1]);
  await query.close();
  client.release();
  await request.expire();
  expect(pool.idleCount).toBe(1);
});

test("a cursor's running read is cancelled", async () => {
  const { query, request } = await submit(new Cursor('SELECT pg_sleep(30)'));
  const failure = failureOf(query.read(1));
  await until(database.sleepers);
  await request.expire();

  expect(await failure).toEqual(request.failure);
  await query.close();
  await allClosed();
});

test('a cursor between reads loses its connection at once, and can still be closed', async () => {
  const { query, request, pool } = await submit(new Cursor(ENDLESS));
  await query.read(1);
  await request.expire();
  expect(pool.totalCount).toBe(0);

  await allClosed();
  expect(await failureOf(query.read(1))).toEqual(request.failure);
  await query.close();
});

test('a cursor in a transaction keeps its locks until its next read', async () => {
  const request = await TestRequest.begin();
  const client = await request.run(() => database.pool().connect());
  await request.run(() => client.query('BEGIN; LOCK notes'));
  const cursor = request.run(() => client.query(new Cursor(ENDLESS)));
  await cursor.read(1);
  await request.expire();
  await sleep(50);
  expect(await database.canLock('LOCK notes')).toBe(false);

  await cursor.read(1).catch(() => {});
  await allClosed();
  expect(await failureOf(cursor.read(1))).toEqual(request.failure);
});

test('a query stream fails, though its quick reads slip between the cancels', async () => {
  const { query, request } = await submit(new QueryStream(ENDLESS, [], { batchSize: 1 }));
  const failure = failureOf(pipeline(query, discard()));
  await sleep(50);
  await request.expire();
  expect(await failure).toEqual(request.failure);
  await allClosed();
});

test('a query stream is not sent after expiry', async () => {
  const request = await TestRequest.begin();
  const client = await request.run(() => database.pool().connect());
  await request.expire();
  const insert = new QueryStream("INSERT INTO notes VALUES ('late') RETURNING text");
  const stream = request.run(() => client.query(insert));

  expect(await failureOf(pipeline(stream, discard()))).toEqual(request.failure);
  expect(await database.notes()).toEqual([]);
});

test('COPY TO is cancelled', async () => {
  const { query, request } = await submit(copy.to('COPY (SELECT pg_sleep(30)) TO STDOUT'));
  const failure = failureOf(pipeline(query, discard()));
  await until(database.sleepers);
  await request.expire();
  expect(await failure).toEqual(request.failure);
  await allClosed();
});

test('COPY FROM a stalled source writes nothing', async () => {
  const { query, request } = await submit(copy.from('COPY notes FROM STDIN'));
  const source = new Readable({ read() {} });
  source.push('half\n');
  const failure = failureOf(pipeline(source, query));
  await until(() => database.count("query LIKE 'COPY%'"));
  await request.expire();

  expect(isDeadlineExceeded(await failure)).toBe(true);
  await allClosed();
  expect(await database.notes()).toEqual([]);
});

test("Kysely's stream ends at expiry", async () => {
  const request = await TestRequest.begin();
  const db = new Kysely({
    dialect: new PostgresDialect({ pool: database.pool(), cursor: Cursor }),
  });
  const read = async () => {
    for await (const { n } of db.selectNoFrom(sql`generate_series(1, 1e12)`.as('n')).stream(10)) {
      if (n === '25') await request.expire();
    }
  };
  expect(await failureOf(request.run(read))).toEqual(request.failure);
});
