import { Sequelize } from 'sequelize';
import { EXPRESSES, KOAS, runOut } from '../../core/test/support/frameworks';
import { afterTest, recordEvents, serve, until } from '../../core/test/support/servers';
import { visit } from '../../core/test/support/visitors';
import { deadline as koaDeadline } from '../../koa/src';
import { note, useMariadb } from '../../mysql2/test/support/mariadb';
import { deadline } from '../src';

const db = useMariadb();
const OPTIONS = { limitMs: 60_000 };

/** A transaction for each request, on a pool that five leaked ones would use up. */
function transactions() {
  const { host, port, user, database } = db.config;
  const sequelize = new Sequelize(database, user, '', {
    dialect: 'mysql',
    host,
    port,
    logging: false,
    pool: { max: 5 },
  });
  const open = new Set<any>();
  const outcomes: string[] = [];
  afterTest(async () => {
    for (const transaction of open) await transaction.rollback();
    await sequelize.close();
  });
  return {
    outcomes,
    async begin() {
      const transaction = await sequelize.transaction();
      open.add(transaction);
      await sequelize.query(note('visit'), { transaction });
      return transaction;
    },
    async end(transaction, outcome: 'commit' | 'rollback') {
      open.delete(transaction);
      await transaction[outcome]();
      outcomes.push(outcome);
    },
  };
}

type Transactions = ReturnType<typeof transactions>;

/** The work of a slow request lasts until its 504. */
const work = (req, res) => req.url === '/slow' && runOut({ req, res });

function onExpress(express, { begin, end }: Transactions, place: string) {
  const app = express();
  if (place === 'first') app.use(deadline(OPTIONS));
  app.use((req, _res, next) => void begin().then((one) => ((req.transaction = one), next())));
  if (place === 'second') app.use(deadline(OPTIONS));
  app.use(async (req, res, next) => (await work(req, res), next()));
  app.use(async (req, res) => res.end(await end(req.transaction, 'commit')));
  return app.use(async (error, req, res, next) => {
    if (res.headersSent) return next(error);
    await end(req.transaction, 'rollback');
    res.sendStatus(500);
  });
}

function onKoa(Koa, { begin, end }: Transactions, place: string) {
  const app = Object.assign(new Koa(), { silent: true });
  if (place === 'first') app.use(koaDeadline(OPTIONS));
  app.use(async (_ctx, next) => {
    const transaction = await begin();
    await next().then(
      () => end(transaction, 'commit'),
      () => end(transaction, 'rollback'),
    );
  });
  if (place === 'second') app.use(koaDeadline(OPTIONS));
  app.use(async (ctx) => {
    await work(ctx.req, ctx.res);
    ctx.deadline?.throwIfExpired();
    ctx.body = '';
  });
  return app.callback();
}

describe.each([...EXPRESSES, ...KOAS])(
  'a transaction around the handlers on $name',
  (framework) => {
    const build = framework.family === 'express' ? onExpress : onKoa;

    test('is committed without timebound', async () => {
      const all = transactions();
      const origin = await serve(build(framework.load(), all, 'nowhere'));
      expect((await visit(origin)).status).toBe(200);
      expect([all.outcomes, await db.notes()]).toEqual([['commit'], ['visit']]);
    });

    test.each([
      ['runs out of time within it', 'first', 60_000],
      ['runs out of time, with deadline() inside it', 'second', 60_000],
      ['is refused by a deadline() inside it', 'second', 0],
    ])('is rolled back when a request %s', async (_name, place, ms) => {
      const events = recordEvents();
      const all = transactions();
      const origin = await serve(build(framework.load(), all, place));
      const slow = () => visit(`${origin}/slow`, { headers: { 'X-Timeout-Ms': ms } });
      const replies = await Promise.all(Array.from({ length: 5 }, slow));
      expect(replies.map(({ status }) => status)).toEqual(Array(5).fill(504));
      await until(() => all.outcomes.length === 5);
      expect((await visit(origin)).status).toBe(200);
      expect(all.outcomes).toEqual([...Array(5).fill('rollback'), 'commit']);
      expect(await db.notes()).toEqual(['visit']);
      expect(events.filter(({ type }) => type === 'request.lateWrite')).toEqual([]);
    });
  },
);
