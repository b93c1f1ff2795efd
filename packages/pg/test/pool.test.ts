import { EventEmitter } from 'node:events';
import net from 'node:net';
import pg from 'pg';
import { isDeadlineExceeded, withDeadline } from '../../core/src';
import { failureOf, serve, until } from '../../core/test/support/servers';
import { deadlinePool } from '../src';
import { TestRequest } from '../../sql/test/support/request';

/** A pool of one on a server that accepts connections and never answers. */
async function stalledPool() {
  const sockets: net.Socket[] = [];
  const { port } = new URL(await serve(net.createServer((socket) => sockets.push(socket))));
  const pool = deadlinePool(new pg.Pool({ host: '127.0.0.1', port: +port, user: 'app', max: 1 }));
  return { pool, sockets };
}

test('returns the pool itself, which is how query builders recognise one', () => {
  const pool = new pg.Pool();
  expect(deadlinePool(pool)).toBe(pool);
});

test('changes nothing the second time', () => {
  const pool = deadlinePool(new pg.Pool());
  const { connect, query } = pool;
  expect(deadlinePool(pool)).toMatchObject({ connect, query });
});

test.each([
  ['nothing', undefined],
  ['a config', { password: 'secret' }],
  ['a pool of other clients', new pg.Pool({ Client: EventEmitter as any })],
])('throws at set-up when given %s', (_name, value: any) => {
  expect(() => deadlinePool(value)).toThrow(
    new TypeError('timebound: deadlinePool(): pool must be a pg.Pool that is not pg-native'),
  );
});

test('says what to use in place of a single client', () => {
  expect(() => deadlinePool(new pg.Client() as any)).toThrow(
    /a single pg.Client cannot be stopped safely; use new Pool\({ max: 1 }\)/,
  );
});

test('opens no connection for an expired request', async () => {
  const { pool } = await stalledPool();
  const request = await TestRequest.begin();
  void request.expire();

  const query = request.run(() => pool.query('SELECT 1'));
  expect(pool.totalCount).toBe(0);
  expect(isDeadlineExceeded(await failureOf(query))).toBe(true);
});

test('stops waiting for a server that does not answer', async () => {
  const { pool, sockets } = await stalledPool();
  const request = await TestRequest.begin();
  const failure = failureOf(request.run(() => pool.connect()));
  await until(() => sockets.length === 1);

  await request.expire();
  expect(await failure).toEqual(request.failure);
});

test('loses no place to a config that pg cannot read', async () => {
  const pool = deadlinePool(new pg.Pool({ connectionString: 'postgres://[', max: 1 }));
  const errors = await Promise.all([1, 2].map(() => failureOf(pool.connect())));
  expect(errors.map(({ code }) => code)).toEqual(['ERR_INVALID_URL', 'ERR_INVALID_URL']);
});

test('keeps no waiter whose deadline has passed', async () => {
  const { pool } = await stalledPool();
  const calls = Array.from({ length: 1000 }, () =>
    failureOf(withDeadline(500, () => pool.query('SELECT 1'))),
  );
  expect(pool.waitingCount).toBe(999);

  await Promise.all(calls);
  expect(pool.waitingCount).toBe(0);
});
