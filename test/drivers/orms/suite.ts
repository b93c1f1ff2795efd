import express from 'express';
import { isDeadlineExceeded, withDeadline } from '../../../packages/core/src';
import { runProgram } from '../../../packages/core/test/support/child';
import {
  afterTest,
  failureOf,
  recordEvents,
  serve,
  until,
} from '../../../packages/core/test/support/servers';
import { visit } from '../../../packages/core/test/support/visitors';
import { deadline } from '../../../packages/express/src';
import { type Harness, sqlContract } from '../../../packages/sql/test/contract';
import type { Dialect, Orm } from './orms';

// The recipes import these as a user does.
for (const name of ['pg', 'mysql2', 'sequelize', 'prisma']) {
  jest.doMock(`timebound/${name}`, () => require(`../../../packages/${name}/src`), {
    virtual: true,
  });
}

export interface Entry {
  name: string;
  orm: Orm;
  /** Loads the file that the manual shows, and gives the ORM's object and the way to end it. */
  recipe?(): Promise<[db: unknown, end: () => unknown]>;
  prismaFolder?(): string;
}

/** The SQL contract, and what depends on how an ORM wraps errors and how the manual sets it up. */
export function ormSuite(server: Harness['server'], { name, orm, recipe, prismaFolder }: Entry) {
  const dialect = server.service as Dialect;

  describe(`through ${name}`, () => {
    beforeEach(() => {
      // Sequelize warns of each COMMIT that fails.
      const warn = jest.spyOn(console, 'warn').mockImplementation(() => {});
      afterTest(() => warn.mockRestore());
    });

    sqlContract({ name: 'the contract', server, open: orm.open });

    /** Serves a slow query that all requests share, behind a catch-all that answers 500. */
    async function serveSharedQuery() {
      const db = await orm.open({ ...server.config, max: 1 });
      afterTest(() => db.end());
      await db.query('SELECT 1');
      let shared: Promise<unknown> | undefined;
      const app = express().use(deadline({ limitMs: 60_000 }));
      app.get('/', async (_req, res) => void res.json(await (shared ??= db.query(server.SLEEP))));
      app.use((_error: unknown, _req: any, res: any, _next: any) => res.sendStatus(500));
      return serve(app);
    }

    test('a late query gives a 504, and a 503 to another request that shares it', async () => {
      const origin = await serveSharedQuery();
      const events = recordEvents();
      const owner = visit(origin, { headers: { 'X-Timeout-Ms': 500 } });
      await until(server.sleepers);
      const other = visit(origin);

      expect([(await owner).status, (await other).status]).toEqual([504, 503]);
      const foreign = { type: 'request.foreignDeadline', service: server.service };
      expect(events).toContainEqual(expect.objectContaining(foreign));
    });

    test('a late query that nobody awaits does not end the process', async () => {
      const { config, SLEEP: sql } = server;
      const setup = { name, dialect, config, sql, prismaFolder: prismaFolder?.() };
      const program = runProgram(require.resolve('./unawaited'), [JSON.stringify(setup)]);
      expect([await program.exitCode, program.stdout]).toEqual([0, 'rejection.unhandled\n']);
    }, 60_000);

    if (!recipe) return;
    test("the manual's recipe cancels a slow query", async () => {
      const { host, port, user, database } = server.config;
      Object.assign(process.env, { PGHOST: host, PGPORT: `${port}`, PGUSER: user });
      process.env.DATABASE_URL = `${dialect}://${user}@${host}:${port}/${database}`;
      const [db, end] = await recipe();
      afterTest(end);
      const query = orm.queryOn(db);
      await query('SELECT 1');

      let work!: Promise<unknown>;
      const step = failureOf(withDeadline(500, () => (work = query(server.SLEEP))));
      await until(server.sleepers);
      await step;
      expect(isDeadlineExceeded(await failureOf(work))).toBe(true);
      await until(async () => (await server.sleepers()) === 0);
    });
  });
}
