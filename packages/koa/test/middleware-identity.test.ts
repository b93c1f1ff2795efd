import Router from '@koa/router';
import compose from 'koa-compose';
import { backend, client } from '../../core/test/support/backend';
import { KOAS, LONG_MS } from '../../core/test/support/frameworks';
import { serve } from '../../core/test/support/servers';
import { visit } from '../../core/test/support/visitors';
import { deadline } from '../src';

const createPassThrough = () => (_ctx, next) => next();
const createDeadline = () => deadline({ limitMs: LONG_MS });

const MOUNTS: [string, () => any][] = [
  ['deadline()', createDeadline],
  ['a composed deadline()', () => compose([createDeadline(), createPassThrough()])],
  [
    'a deadline() in a wrapper',
    () => {
      const middleware = createDeadline();
      return (ctx, next) => middleware(ctx, next);
    },
  ],
];

async function getReplies(app, paths: string[]) {
  const origin = await serve(app.callback());
  const replies: string[] = [];
  for (const path of paths) {
    const { status, text } = await visit(origin + path);
    replies.push(status === 200 ? text : `${status}`);
  }
  return replies;
}

describe.each(KOAS)('on $name', ({ load }) => {
  const Koa = load();

  describe.each([['no timebound', createPassThrough] as (typeof MOUNTS)[0], ...MOUNTS])(
    'with %s',
    (_name, createFirst) => {
      test("app.middleware holds the app's functions during and after requests", async () => {
        const app = new Koa();
        const { middleware } = app;
        const snapshots: unknown[][] = [];
        const createObserver = () => async (ctx, next) => {
          snapshots.push([...middleware]);
          await next();
          snapshots.push([...middleware]);
          ctx.body = 'ok';
        };
        const expected = [createFirst(), createObserver(), createObserver(), createObserver()];
        expected.forEach((entry) => app.use(entry));
        expect(await getReplies(app, ['/', '/'])).toEqual(['ok', 'ok']);
        expect(app.middleware).toBe(middleware);
        expect([...snapshots, middleware]).toEqual(Array(13).fill(expected));
      });

      test('middleware that removes itself by identity runs once', async () => {
        const app = new Koa().use(createFirst()).use(createPassThrough());
        const runOnce = async (ctx, next) => {
          await next();
          app.middleware.splice(app.middleware.indexOf(runOnce), 1);
          ctx.body += ' once';
        };
        app.use(runOnce).use((ctx) => (ctx.body = 'ok'));
        expect(await getReplies(app, ['/', '/'])).toEqual(['ok once', 'ok']);
      });

      test("a router's layers hold the app's functions, whether or not a route matches", async () => {
        const router = new Router();
        const snapshots: unknown[][] = [];
        const readStacks = () => router.stack.flatMap(({ stack }) => [stack, ...stack]);
        const observe = (ctx, next) => (snapshots.push(readStacks()), (ctx.body = 'ok'), next());
        router.use(observe).get('/a', observe, observe).post('/b', observe).get('/empty');
        const expected = readStacks();
        const app = new Koa().use(createFirst()).use(router.routes());
        app.use(new Router().post('/a', observe).routes()).use(observe);
        const paths = ['/a', '/b', '/empty', '/missing', '/a'];
        expect(await getReplies(app, paths)).toEqual(Array(5).fill('ok'));
        expect(snapshots).toHaveLength(12);
        for (const snapshot of [...snapshots, readStacks()]) {
          expect(snapshot.map((entry, index) => entry === expected[index])).not.toContain(false);
        }
      });
    },
  );

  test('middleware that is composed with deadline() finds the functions of the app', async () => {
    const handler = (ctx) => (ctx.body = `${ctx.state.index}`);
    const findHandler = (ctx, next) => {
      ctx.state.index = ctx.app.middleware.indexOf(handler);
      return next();
    };
    const app = new Koa().use(compose([createDeadline(), findHandler]));
    app.use(createPassThrough()).use(handler);
    expect(await getReplies(app, ['/', '/'])).toEqual(['2', '2']);
  });

  test('a frozen app.middleware is served', async () => {
    const app = new Koa().use(createDeadline()).use(createPassThrough());
    Object.freeze(app.use((ctx) => (ctx.body = 'ok')).middleware);
    expect(await getReplies(app, ['/'])).toEqual(['ok']);
  });

  describe.each(MOUNTS)('a catch-all after %s', (_name, createFirst) => {
    test.each([
      [
        ['/escaped', '/own', '/fallback'],
        ['504', '500', 'fallback'],
      ],
      [
        ['/own', '/escaped', '/escaped'],
        ['500', '504', '504'],
      ],
    ])('gives the 504 only for an escaped error: %j', async (paths, expected) => {
      const { url } = await backend();
      const app = new Koa().use(createFirst());
      app.use(async (_ctx, next) => (await Promise.resolve(), next()));
      app.use((ctx, next) => next().catch(() => (ctx.status = 500)));
      app.use((ctx) =>
        client.get(url, { deadline: { marginMs: 2 * LONG_MS } }).catch((error) => {
          if (ctx.path === '/escaped') throw error;
          if (ctx.path === '/own') ctx.status = 500;
          else ctx.body = 'fallback';
        }),
      );
      expect(await getReplies(app, paths)).toEqual(expected);
    });
  });
});
