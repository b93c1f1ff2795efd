import { AsyncLocalStorage } from 'node:async_hooks';
import net from 'node:net';
import newest from 'pg';
import { currentDeadline, isDeadlineExceeded } from '../../core/src';
import { readsConnection } from '../../core/src/resource';
import { certificate } from '../../core/test/support/certificate';
import { failureOf, until } from '../../core/test/support/servers';
import { backendOf, called, note, SLEEP, usePostgres, VERSIONS } from './support/postgres';
import { relayTo } from '../../sql/test/support/relay';
import { TestRequest } from '../../sql/test/support/request';

const database = usePostgres();

describe.each(VERSIONS)('%s', (_name, pg) => {
  const poolOf = (config: object = {}) => database.pool({ max: 1, ...config }, pg);
  let request: TestRequest;
  beforeEach(async () => void (request = await TestRequest.begin()));

  /** Expires the request once the server is inside `pg_sleep`. */
  async function expireInSleep() {
    await until(database.sleepers);
    await request.expire();
  }

  describe('in time', () => {
    test('every form of query gives its result, on one connection', async () => {
      const pool = poolOf();
      const before = await backendOf(pool);
      const text = 'SELECT $1::int n';
      const results = await request.run(async () => {
        const client = await pool.connect();
        const onClient = [
          await client.query(text, [1]),
          await client.query({ text, values: [2], name: 'prepared' }),
          (await called((done) => client.query(text, [3], done)))[1],
          (await called((done) => client.query('SELECT 4 n', done)))[1],
          (await called((callback) => client.query({ text, values: [5], callback } as any)))[1],
          (await called((done) => client.query(new pg.Query(text, [6], done))))[1],
        ];
        client.release();
        return [
          ...onClient,
          await pool.query(text, [7]),
          (await called((done) => pool.query(text, [8], done)))[1],
        ];
      });
      expect(results.map(({ rows }) => rows[0].n)).toEqual([1, 2, 3, 4, 5, 6, 7, 8]);

      await request.expire();
      expect(await backendOf(pool)).toBe(before);
    });

    test("the server's errors arrive unchanged, its own statement timeout included", async () => {
      const pool = poolOf({ statement_timeout: 20 });
      const error = await failureOf(request.run(() => pool.query(SLEEP)));
      expect(error.code).toBe('57014');
      expect(isDeadlineExceeded(error)).toBe(false);
    });

    test('a connection is kept when it is released straight after a failed COMMIT', async () => {
      await database.observer.query('ALTER TABLE notes ADD UNIQUE (text) INITIALLY DEFERRED');
      const pool = poolOf();
      const before = await backendOf(pool);
      const [error] = await request.run(async () => {
        const client = await pool.connect();
        await client.query(`BEGIN; ${note('twice')}; ${note('twice')}`);
        return called((done) => client.query('COMMIT', (error) => (client.release(), done(error))));
      });
      expect(error.code).toBe('23505');
      expect(await backendOf(pool)).toBe(before);
    });

    test("a 'connect' listener's statements go first", async () => {
      const pool = poolOf();
      pool.on('connect', (client) => void client.query("SET application_name = 'first'"));
      const { rows } = await request.run(() => pool.query('SHOW application_name'));
      expect(rows).toEqual([{ application_name: 'first' }]);
    });

    test('a second release throws', async () => {
      const client = await request.run(() => poolOf().connect());
      client.release();
      expect(() => client.release()).toThrow('already been released');
    });
  });

  describe('a running statement', () => {
    test.each<[string, () => Promise<object>]>([
      ['a Unix socket', async () => ({ host: database.socketFolder })],
      ['TLS', async () => ({ ssl: { rejectUnauthorized: false } })],
      [
        'verified TLS',
        async () => ({ host: 'localhost', ssl: { ca: (await certificate()).cert } }),
      ],
    ])('is cancelled over %s', async (_transport, config) => {
      const pool = poolOf(await config());
      const failure = failureOf(request.run(() => pool.query(SLEEP)));
      await expireInSleep();
      expect(await failure).toEqual(request.failure);
      expect(await database.sleepers()).toBe(0);
    });

    test('on TLS makes no write assumed, nor does its cancel', async () => {
      readsConnection((database.observer as any).connection.stream);
      const pool = poolOf({ ssl: { rejectUnauthorized: false } });
      request = await TestRequest.begin({ method: 'POST' });
      const failure = failureOf(request.run(() => pool.query(SLEEP)));
      await expireInSleep();
      expect(await failure).toEqual(request.failure);
      expect(await failureOf(request.run(() => pool.query(note('late'))))).toEqual(request.failure);
    });

    test('on TLS is cancelled without showing its key', async () => {
      const relay = await relayTo(database.config.port);
      const pool = poolOf({ port: relay.port, ssl: { rejectUnauthorized: false } });
      const failure = failureOf(request.run(() => pool.query(SLEEP)));
      await expireInSleep();
      expect(await failure).toEqual(request.failure);
      expect(relay.cancels).toBe(0);
    });

    test("is cancelled by pg's query_timeout too, with pg's error", async () => {
      const pool = poolOf({ query_timeout: 100 });
      await request.run(async () => {
        const client = await pool.connect();
        expect((await failureOf(client.query(SLEEP))).message).toBe('Query read timeout');
        const patiently = (text: string) => client.query({ text, query_timeout: 60_000 });
        await patiently('ROLLBACK');
        expect((await patiently('SELECT 1 AS n')).rows).toEqual([{ n: 1 }]);
        client.release();
        expect((await failureOf(pool.query(SLEEP))).message).toBe('Query read timeout');
      });
      await database.sleepGoneAt();
    });

    test('fails its callback once', async () => {
      const pool = poolOf();
      const callback = jest.fn();
      request.run(() => pool.query(SLEEP, callback));
      await expireInSleep();
      await pool.query('SELECT 1');
      expect(callback.mock.calls).toEqual([[request.failure]]);
    });

    test("reports a connection lost during the cancel, with no 'error' event", async () => {
      const relay = await relayTo(database.config.port);
      relay.onCancel = 'drop';
      const pool = poolOf({ port: relay.port });
      const client = await request.run(() => pool.connect());
      const failure = failureOf(request.run(() => client.query('SELECT pg_sleep(0.5)')));
      await expireInSleep();
      await until(() => relay.cancels);
      relay.reset();

      expect((await failure).code).toBe('ECONNRESET');
      expect(pool.totalCount).toBe(0);
      await database.sleepGoneAt();
    });
  });

  describe('a transaction', () => {
    /** Checks out a client under the request, and writes a row in an open transaction. */
    const begin = (pool: newest.Pool) =>
      request.run(async () => {
        const client = await pool.connect();
        await client.query('BEGIN');
        await client.query(note('first'));
        return client;
      });

    test('that was stopped answers every form of ROLLBACK', async () => {
      const client = await begin(poolOf());
      await request.expire();
      for (const query of ['ROLLBACK', ' abort; ', { text: 'rollback work' }]) {
        const result = await request.run(() => client.query(query));
        expect(result).toMatchObject({ command: 'ROLLBACK', rows: [] });
      }
    });

    test('that is released after a failed statement is not passed on', async () => {
      const pool = poolOf();
      const client = await begin(pool);
      await request.run(() => client.query('SELECT 1 / 0').catch(() => {}));
      client.release();
      await pool.query(`${note('second')}; COMMIT`);
      expect(await database.notes()).toEqual(['second']);
    });
  });

  describe('a checked-out client', () => {
    test('is passed on as it is when no deadline had a part in it', async () => {
      const pool = poolOf();
      await pool.query('BEGIN');
      await pool.query(note('undone'));
      await pool.query('ROLLBACK');
      expect(await database.notes()).toEqual([]);
    });
  });

  describe('waiting for a connection', () => {
    test.each([{}, { connectionTimeoutMillis: 60_000 }])(
      'ends at expiry and leaves the queue, with %j',
      async (config) => {
        const pool = poolOf(config);
        const holder = await pool.connect();
        const expiring = request.run(() => called((done) => pool.connect(done)));
        const patient = pool.query('SELECT 1');
        await request.expire();

        expect(await expiring).toEqual([request.failure, undefined, expect.any(Function)]);
        expect(pool.waitingCount).toBe(1);
        holder.release();
        await patient;
      },
    );

    test("ends with pg's error at connectionTimeoutMillis", async () => {
      const pool = poolOf();
      const holder = await pool.connect();
      pool.options.connectionTimeoutMillis = 30;
      const error = await failureOf(request.run(() => pool.connect()));
      expect(error.message).toBe('timeout exceeded when trying to connect');
      expect(pool.waitingCount).toBe(0);
      holder.release();
      expect(pool.idleCount).toBe(1);
    });

    test('does not hold up pool.end(), after which none begins', async () => {
      const pool = poolOf();
      const holder = await pool.connect();
      void pool.connect();
      const ended = pool.end();
      expect((await failureOf(pool.connect())).message).toMatch('after calling end');
      holder.release();
      await ended;
      expect(pool.totalCount).toBe(0);
    });

    test('passes the place of a connection that failed to open to the next', async () => {
      const pool = poolOf({ database: 'missing' });
      const failures = await Promise.all([1, 2, 3].map(() => failureOf(pool.connect())));
      expect(failures.map(({ code }) => code)).toEqual(['3D000', '3D000', '3D000']);
    });

    test('is spared by a max that was raised later', async () => {
      const pool = poolOf();
      const holder = await pool.connect();
      pool.options.max = 2;
      expect(await backendOf(pool)).toBe(await backendOf(pool));
      holder.release();
    });

    test('gives the pool a connection that opens too late', async () => {
      const pool = poolOf();
      const failure = failureOf(request.run(() => pool.connect()));
      void request.expire();
      expect(await failure).toEqual(request.failure);
      await until(() => pool.idleCount === 1);
    });

    test('passes a client along 10,000 waiters whose timers are late', async () => {
      const pool = poolOf();
      const holder = await pool.connect();
      const failures = request.run(() =>
        Array.from({ length: 10_000 }, () => failureOf(pool.connect())),
      );
      void request.expire();
      holder.release();

      expect((await Promise.all(failures)).every(isDeadlineExceeded)).toBe(true);
      expect(pool.idleCount).toBe(1);
    });
  });

  describe('async context', () => {
    test("callbacks run in their caller's, whoever had the connection before", async () => {
      const pool = poolOf();
      const user = new AsyncLocalStorage<number>();
      const deadlines = [request, await TestRequest.begin(), undefined];
      const seen = deadlines.map((deadline, index) => {
        const contexts: unknown[] = [];
        const look = () =>
          contexts.push(currentDeadline() === deadline?.deadline && user.getStore());
        const work = (done: (contexts: unknown[]) => void) =>
          pool.connect((_error, client, release) => {
            look();
            client!.query('SELECT 1', () => {
              look();
              release();
              pool.query('SELECT 1', () => (look(), done(contexts)));
            });
          });
        return new Promise((done) =>
          deadline ? deadline.run(() => user.run(index, work, done)) : user.run(index, work, done),
        );
      });
      expect(await Promise.all(seen)).toEqual([0, 1, 2].map((index) => [index, index, index]));
    });

    test('a connection does not keep that of the request which opened it', async () => {
      const pool = poolOf();
      const seen: unknown[] = [];
      pool.on('connect', (client) => client.on('notice', () => seen.push(currentDeadline())));
      const NOTICE = "DO 'BEGIN RAISE NOTICE ''hello''; END'";
      await request.run(async () => {
        const client = await pool.connect();
        await client.query(NOTICE);
        const onReplacement = pool.query(NOTICE);
        client.release(true);
        await onReplacement;
      });
      expect(seen).toEqual([undefined, undefined]);
    });
  });
});

describe('options of the newest pg', () => {
  test('in pipeline mode, nothing runs after a cancelled statement', async () => {
    const request = await TestRequest.begin();
    const failures = await request.run(async () => {
      const client = await database.pool({ pipeline: true }).connect();
      return [SLEEP, note('behind')].map((text) => failureOf(client.query(text)));
    });
    await until(database.sleepers);
    await request.expire();

    expect(await Promise.all(failures)).toEqual([request.failure, request.failure]);
    await database.sleepGoneAt();
    expect(await database.notes()).toEqual([]);
  });

  test("the cancel takes a socket from the pool's stream factory, and outlasts its fault", async () => {
    const tunnel = () => {
      const socket = new net.Socket();
      const connect = socket.connect.bind(socket);
      return Object.assign(socket, { connect: () => connect(database.config.port, '127.0.0.1') });
    };
    const stream = jest
      .fn(tunnel)
      .mockImplementationOnce(tunnel)
      .mockImplementationOnce(() => {
        throw new Error('The tunnel is down');
      });
    const pool = database.pool({ stream });
    const request = await TestRequest.begin();
    const failure = failureOf(request.run(() => pool.query(SLEEP)));
    await until(database.sleepers);
    await request.expire();

    expect(await failure).toEqual(request.failure);
    expect(stream.mock.calls.length).toBeGreaterThanOrEqual(3);
  });
});
