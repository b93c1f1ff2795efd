import { PrismaPg } from '@prisma/adapter-pg';
import express from 'express';
import { Pool } from 'pg';
import { isDeadlineExceeded, withDeadline } from '../../core/src';
import {
  afterTest,
  failureOf,
  recordEvents,
  serve,
  sleep,
  until,
} from '../../core/test/support/servers';
import { visit } from '../../core/test/support/visitors';
import { deadline } from '../../express/src';
import { deadlinePool } from '../../pg/src';
import { usePostgres } from '../../pg/test/support/postgres';
import { deadlinePrisma } from '../src';
import { useGeneratedClient } from './support/client';

const database = usePostgres();
const generated = useGeneratedClient();

const SHORT = { headers: { 'X-Timeout-Ms': 300 } };

function clientOn(poolOrConfig: object, options = {}) {
  const adapter = new PrismaPg(poolOrConfig, { disposeExternalPool: true });
  const prisma = new generated.PrismaClient({ adapter, ...options });
  afterTest(() => prisma.$disconnect());
  return prisma;
}

const SET_UPS = {
  deadlinePrisma: (options?: object) => deadlinePrisma(clientOn(database.config, options)),
  deadlinePool: () => clientOn(deadlinePool(new Pool(database.config))),
};

beforeEach(() =>
  database.observer.query(`
    DROP TABLE IF EXISTS users, posts;
    CREATE TABLE users (id int PRIMARY KEY, name text, team text);
    CREATE TABLE posts (id int PRIMARY KEY, "userId" int);
    INSERT INTO users VALUES (1, 'Ada', 'red'), (2, 'Bo', 'blue');
    INSERT INTO posts VALUES (7, 2)`),
);

/** Holds up every query of the two tables, until the result is called. */
async function lock(tables = 'users, posts') {
  await database.observer.query(`BEGIN; LOCK TABLE ${tables}`);
  const unlock = () => database.observer.query('COMMIT');
  afterTest(unlock);
  return unlock;
}

const lockWaiters = async () =>
  (await database.observer.query('SELECT FROM pg_locks WHERE NOT granted')).rows.length;

/** Serves each of `routes` at its name, behind a catch-all that answers 500. */
async function serveRoutes(routes: Record<string, () => Promise<unknown>>) {
  const errors: any[] = [];
  const app = express().use(deadline({ limitMs: 60_000 }));
  for (const [name, route] of Object.entries(routes)) {
    app.all(`/${name}`, async (_req, res) => void res.json(await route()));
  }
  app.use((error: any, _req: any, res: any, _next: any) => {
    errors.push(error);
    res.sendStatus(500);
  });
  return { origin: await serve(app), errors };
}

/**
 * Has a request that is short of time and one that is not call Prisma in the same tick, in that
 * order, as they would on waking from one promise. Resolves with the reply to the second.
 */
async function sideBySide(hurried: () => unknown, patient: () => unknown) {
  const unlock = await lock();
  let wake!: () => void;
  let arrived = false;
  const woken = new Promise<void>((resolve) => (wake = resolve));
  const { origin } = await serveRoutes({
    hurried: async () => (wake(), await hurried()),
    async patient() {
      arrived = true;
      // The further step puts it behind the request that wakes it.
      await woken.then(() => {});
      return patient();
    },
  });
  const reply = visit(`${origin}/patient`);
  await until(() => arrived);
  expect((await visit(`${origin}/hurried`, SHORT)).status).toBe(504);
  // Time for a cancel to arrive, if one is sent.
  await sleep(200);
  await unlock();
  const { status, text } = await reply;
  return status === 200 ? JSON.parse(text) : status;
}

describe.each(Object.entries(SET_UPS))('with %s', (_name, setUp) => {
  let prisma: any;
  beforeEach(async () => {
    prisma = setUp();
    // The first query loads the compiler, which is slow.
    await prisma.user.count();
  });

  const QUERIES: Record<string, () => Promise<unknown>> = {
    findMany: () => prisma.user.findMany(),
    findUnique: () => prisma.user.findUnique({ where: { id: 1 } }),
    'raw query': () => prisma.$queryRaw`SELECT * FROM users`,
    'interactive transaction': () => prisma.$transaction((tx: any) => tx.user.findMany()),
    'batch transaction': () => prisma.$transaction([prisma.user.count(), prisma.post.count()]),
  };

  test.each(Object.keys(QUERIES))('a late %s is cancelled, and gives a 504', async (name) => {
    await lock();
    const { origin, errors } = await serveRoutes({ query: QUERIES[name] });
    expect((await visit(`${origin}/query`, SHORT)).status).toBe(504);
    await until(() => errors.length > 0);
    expect(isDeadlineExceeded(errors[0])).toBe(true);
    // A read rejects without waiting for its cancel.
    await until(async () => (await lockWaiters()) === 0);
  });

  test("Prisma's own errors are as they were", async () => {
    const create = async () => await prisma.user.create({ data: { id: 1, name: '', team: '' } });
    const error = await failureOf(withDeadline(60_000, create));
    expect([error.code, isDeadlineExceeded(error)]).toEqual(['P2002', false]);
  });

  test.each([
    ['an id', { id: 1 }, { id: 2 }],
    [
      'two columns',
      { team_name: { team: 'red', name: 'Ada' } },
      { team_name: { team: 'blue', name: 'Bo' } },
    ],
  ])("a findUnique by %s is served beside a late request's", async (_by, first, second) => {
    const find = (where: object) => () => prisma.user.findUnique({ where });
    expect(await sideBySide(find(first), find(second))).toMatchObject({ name: 'Bo' });
  });
});

describe('deadlinePrisma', () => {
  let prisma: any;
  let statements: string[];
  beforeEach(async () => {
    prisma = SET_UPS.deadlinePrisma({ log: [{ emit: 'event', level: 'query' }] });
    await prisma.user.count();
    statements = [];
    prisma.$on('query', ({ query }: any) => statements.push(query));
  });

  const ada = () => prisma.user.findUnique({ where: { id: 1 } });
  const addPost = (db: any, id: number) => db.post.create({ data: { id, userId: 1 } });

  test.each<[string, () => unknown, unknown]>([
    ['the same findUnique', ada, { id: 1 }],
    [
      'a findUnique of another model',
      () => prisma.post.findUnique({ where: { id: 7 } }),
      { id: 7 },
    ],
    [
      'a batch transaction',
      () => prisma.$transaction([addPost(prisma, 8), addPost(prisma, 9)]),
      [{ id: 8 }, { id: 9 }],
    ],
  ])("serves %s beside a late request's findUnique", async (_what, query, result) => {
    expect(await sideBySide(ada, query)).toMatchObject(result as object);
  });

  test('still merges the findUnique calls of one request, and cancels them', async () => {
    const both = () => Promise.all([1, 2].map((id) => prisma.user.findUnique({ where: { id } })));
    expect(await withDeadline(60_000, both)).toMatchObject([{ name: 'Ada' }, { name: 'Bo' }]);
    expect(statements).toHaveLength(1);

    await lock();
    expect(isDeadlineExceeded(await failureOf(withDeadline(300, both)))).toBe(true);
    await until(async () => (await lockWaiters()) === 0);
  });

  test('keeps a batch transaction whole when an extension limits each query', async () => {
    const limited = prisma.$extends({
      query: {
        $allOperations: ({ args, query }: any) =>
          withDeadline(60_000, async () => await query(args)),
      },
    });
    const error = await failureOf(limited.$transaction([addPost(limited, 8), addPost(limited, 7)]));
    expect([error.code, await prisma.post.count()]).toEqual(['P2002', 1]);
  });

  test('holds for an extended client, and after $disconnect()', async () => {
    const extended = deadlinePrisma(clientOn(database.config).$extends({}));
    await extended.user.count();
    await extended.$disconnect();
    await extended.user.count();

    await lock();
    const events = recordEvents();
    await failureOf(withDeadline(300, async () => await extended.user.findMany()));
    await until(() => events.some(({ service }) => service === 'postgres'));
    await until(async () => (await lockWaiters()) === 0);
  });

  test('returns its argument, and changes nothing the second time', () => {
    const { request } = prisma._requestHandler.dataloader;
    expect(deadlinePrisma(prisma) === prisma).toBe(true);
    expect(prisma._requestHandler.dataloader.request).toBe(request);
  });

  test('refuses what it cannot work with', () => {
    const otherAdapter = { provider: 'postgres', adapterName: '@prisma/adapter-neon' };
    const older = Object.assign(clientOn(database.config), { _clientVersion: '6.19.0' });
    expect(() => deadlinePrisma(undefined as any)).toThrow(
      new TypeError('timebound: deadlinePrisma(): prisma must be a PrismaClient'),
    );
    expect(() => deadlinePrisma(older)).toThrow('must be of version 7, got 6.19.0');
    expect(() => deadlinePrisma(new generated.PrismaClient({ adapter: otherAdapter }))).toThrow(
      'must be on @prisma/adapter-pg, got @prisma/adapter-neon',
    );
  });
});
