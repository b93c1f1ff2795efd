import { once } from 'node:events';
import connectPgSimple from 'connect-pg-simple';
import session from 'express-session';
import PQueue from 'p-queue';
import Stripe from 'stripe';
import { isDeadlineExceeded } from '../../core/src';
import { EXPRESSES, FRAMEWORKS } from '../../core/test/support/frameworks';
import { afterTest, recordEvents, serve, sleep, until } from '../../core/test/support/servers';
import { begin, visit } from '../../core/test/support/visitors';
import { note, SLEEP, slowNote, usePostgres } from './support/postgres';
import { relayTo } from '../../sql/test/support/relay';

const database = usePostgres();

const POST = { method: 'POST' };
const hasNotes = (...texts: string[]) =>
  until(async () => `${await database.notes()}` === `${texts}`);

/** A pool whose connection is open, so that a short limit is not spent on that. */
async function warmPool(config: object = {}) {
  const pool = database.pool(config);
  await pool.query('SELECT 1');
  return pool;
}

describe.each(FRAMEWORKS)('on $name', ({ app }) => {
  /** Serves `handler`, and gives the outcome of its first run. */
  async function start(options: object, handler: (visit: any) => Promise<unknown>) {
    let finish!: (outcome: unknown) => void;
    const outcome = new Promise<any>((resolve) => (finish = resolve));
    const listener = app()
      .deadline({ limitMs: 200, ...options })
      .handle((visit) => {
        const run = handler(visit);
        run.then(() => finish('done'), finish);
        return run;
      });
    return { origin: await serve(listener), outcome };
  }
  const expiry = ({ deadline }: any) => deadline.expired || once(deadline.signal, 'abort');

  describe('a write request', () => {
    test("records a charge that Stripe's SDK finished after the 504", async () => {
      const pool = await warmPool();
      let answer: (() => void) | undefined;
      const vendor = await serve((_req, res) => (answer = () => res.end('{"id":"ch_1"}')));
      const { port } = new URL(vendor);
      const stripe = new Stripe('sk_test_stub', { host: '127.0.0.1', port, protocol: 'http' });
      const { origin } = await start({ limitMs: 300 }, async () => {
        const { id } = await stripe.charges.create({ amount: 100, currency: 'eur' });
        return pool.query('INSERT INTO notes VALUES ($1)', [id]);
      });

      expect((await visit(origin, POST)).status).toBe(504);
      await until(() => answer);
      answer!();
      await hasNotes('ch_1');
    });

    test.each([
      ['SELECT INTO', ['SELECT 1 INTO TEMP copied']],
      ['an INSERT in a WITH', [`WITH i AS (${note('first')} RETURNING 1) SELECT * FROM i`]],
    ])('is seen through after %s', async (_write, statements) => {
      const pool = await warmPool();
      const { origin, outcome } = await start({}, async (visit) => {
        const client = await pool.connect();
        for (const sql of statements) await client.query(sql);
        client.release();
        await expiry(visit);
        return pool.query(slowNote('second', 0.05));
      });
      expect([(await visit(origin, POST)).status, await outcome]).toEqual([504, 'done']);
      expect(await database.notes()).toContain('second');
    });

    test.each([
      ['a change that was rolled back', [`BEGIN; ${note('first')}; ROLLBACK`]],
      ['a change that is not committed', ['BEGIN', note('first')]],
    ])('is stopped at expiry after %s', async (_work, statements) => {
      const pool = await warmPool();
      const { origin, outcome } = await start({}, async (visit) => {
        const client = await pool.connect();
        for (const sql of statements) await client.query(sql).catch(() => {});
        await expiry(visit);
        return client.query(`${note('second')}; COMMIT`).finally(() => client.release());
      });
      await visit(origin, POST);
      expect([isDeadlineExceeded(await outcome), await database.notes()]).toEqual([true, []]);
    });
  });

  test.each([
    ['a 200 outlive the grace period', 200, 'done', ['audit']],
    ['a 500 are cancelled at the deadline', 500, 'cancelled', []],
  ])('queries left running after %s', async (_name, status, expected, notes) => {
    const pool = await warmPool();
    let outcome!: Promise<unknown>;
    const { origin } = await start({ graceMs: 50 }, async ({ res }) => {
      outcome = pool.query(slowNote('audit', status === 200 ? 0.4 : 30)).then(
        () => 'done',
        (error) => (isDeadlineExceeded(error) ? 'cancelled' : error),
      );
      res.writeHead(status).end();
    });
    expect((await visit(origin)).status).toBe(status);
    expect([await outcome, await database.notes()]).toEqual([expected, notes]);
  });

  test("a shared queue's next job is not refused for the request before it", async () => {
    const pool = await warmPool();
    const queue = new PQueue({ concurrency: 1 });
    const listener = app()
      .deadline({ limitMs: 5000 })
      .handle(async ({ req }) => {
        await queue.add(() => pool.query(req.url === '/slow' ? SLEEP : 'SELECT 1'));
        return 'ok';
      });
    const origin = await serve(listener);
    const first = visit(`${origin}/slow`, { headers: { 'X-Timeout-Ms': '300' } });
    await until(database.sleepers);
    const replies = await Promise.all([first, visit(origin), visit(origin), visit(origin)]);
    expect(replies.map(({ status }) => status)).toEqual([504, 200, 200, 200]);
  });

  test("a shared query that one request's deadline ends is named to the other", async () => {
    const pool = await warmPool();
    const events = recordEvents();
    let shared: Promise<unknown> | undefined;
    const { origin } = await start({ limitMs: 5000 }, () => (shared ??= pool.query(SLEEP)));
    const first = visit(origin, { headers: { 'X-Timeout-Ms': '400' } });
    await until(database.sleepers);

    expect([(await visit(origin)).status, (await first).status]).toEqual([503, 504]);
    const foreign = events.find(({ type }) => type === 'request.foreignDeadline');
    expect(foreign.service).toBe('postgres');
  });

  test.each([{}, { cancelOnDisconnect: true }])(
    'streams that share a LISTEN client go on hearing when the first leaves, with %j',
    async (options) => {
      const pool = database.pool();
      let shared: Promise<any> | undefined;
      const left: string[] = [];
      afterTest(async () => (await shared).release(true));
      const { origin } = await start({ limitMs: 5000, ...options }, async ({ req, res }) => {
        const channel = req.url.slice(1);
        const client = await (shared ??= pool.connect());
        await client.query(`LISTEN ${channel}`);
        client.on('notification', (n: any) => n.channel === channel && res.end(n.payload));
        res.write('listening;');
        await once(res, 'close');
        await client.query(`UNLISTEN ${channel}`);
        left.push(channel);
      });
      const listen = async (channel: string) => {
        const stream = begin(`${origin}/${channel}`);
        await once(stream.req.end(), 'response');
        return stream;
      };
      const [first, second] = [await listen('a'), await listen('b')];
      first.req.destroy();
      await until(() => left.length);

      await database.observer.query("NOTIFY b, 'heard'");
      expect((await second.reply).text).toBe('listening;heard');
      await until(() => left.length === 2);
    },
  );

  test('enforce: false runs the queries that enforcing would drop, and reports them', async () => {
    const pool = await warmPool();
    const events = recordEvents();
    const { origin } = await start({ enforce: false }, async () => {
      for (const sql of ['SELECT 1', slowNote('slow', 0.3), note('late')]) await pool.query(sql);
      return 'ok';
    });
    expect((await visit(origin)).status).toBe(200);

    const call = { service: 'postgres', limit: 'local', enforced: false };
    expect(events.filter(({ type }) => type.startsWith('call.'))).toMatchObject([
      { ...call, type: 'call.expired' },
      { ...call, type: 'call.refused' },
    ]);
    expect(await database.notes()).toEqual(['late', 'slow']);
  });

  test('enforce: false does not report the queries of a write under way', async () => {
    const pool = await warmPool();
    const events = recordEvents();
    const { origin } = await start({ enforce: false }, async () => {
      for (const sql of [note('first'), slowNote('slow', 0.3), note('late')]) await pool.query(sql);
      return 'ok';
    });
    expect((await visit(origin, POST)).status).toBe(200);
    expect(events.filter(({ type }) => type.startsWith('call.'))).toEqual([]);
  });
});

describe.each(EXPRESSES)('express-session on connect-pg-simple, on $name', ({ app }) => {
  async function start() {
    await database.observer.query('DROP TABLE IF EXISTS session');
    const relay = await relayTo(database.config.port);
    const pool = await warmPool({ port: relay.port, max: 1 });
    const Store = connectPgSimple(session);
    const store = new Store({ pool, createTableIfMissing: true, pruneSessionInterval: false });
    const { native } = app().deadline({ limitMs: 5000 });
    native.use(session({ store, secret: 'test', resave: false, saveUninitialized: false }));
    native.all('/login', (req: any, res: any) => {
      req.session.user = 'ada';
      res.redirect('/');
    });
    native.get('/', (req: any, res: any) => res.send(req.session.user ?? 'nobody'));
    return { origin: await serve(native), relay, pool };
  }
  const cookieOf = ({ headers }: any) => ({ headers: { cookie: headers['set-cookie'][0] } });

  test.each(['GET', 'POST'])(
    'saves a login by %s whose client leaves at the 302',
    async (method) => {
      const { origin, relay } = await start();
      await visit(`${origin}/login`);
      relay.holdQueries();
      const { req } = begin(`${origin}/login`, { method });
      const [redirect] = await once(req.end(), 'response');
      req.destroy();
      await sleep(100);
      relay.resume();

      expect((await visit(origin, cookieOf(redirect))).text).toBe('ada');
    },
  );

  test('serves later visitors when the first leaves while the table is made', async () => {
    const { origin, relay, pool } = await start();
    relay.holdQueries();
    const { req } = begin(`${origin}/login`);
    req.end();
    await until(() => pool.idleCount === 0);
    req.destroy();
    await sleep(100);
    relay.resume();

    expect((await visit(origin, cookieOf(await visit(`${origin}/login`)))).text).toBe('ada');
  });
});
