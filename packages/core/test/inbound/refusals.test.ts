// An auth check's refusal must end the request, whatever our 504 has done to the response.

import { createReadStream } from 'node:fs';
import type { RequestListener } from 'node:http';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setImmediate as turn } from 'node:timers/promises';
import { deadline as expressDeadline } from '../../../express/src';
import { deadline as koaDeadline } from '../../../koa/src';
import { markWrite } from '../../src';
import { deadline as httpDeadline } from '../../src/http';
import { EXPRESSES, KOAS, runOut } from '../support/frameworks';
import { serve, until } from '../support/servers';
import { visit } from '../support/visitors';

/** Decides, waits for `pause` at some point, and resolves to whether the request may go on. */
type Check = (on: any, allowed: boolean, pause: () => Promise<unknown>) => Promise<boolean>;

const unauthorized = (res) => Object.assign(res, { statusCode: 401 });

/** Each sends a refusal, and resolves once it has. */
const SENDERS: Record<string, (res: any) => unknown> = {
  'a body': (res) => void unauthorized(res).end('no'),
  'a redirect': (res) => void res.writeHead(302, { Location: '/login' }).end(),
  'a later tick': (res) => turn().then(() => void unauthorized(res).end('no')),
  'a stream': (res) => closed(Readable.from(['no']), unauthorized(res)),
  'a pipeline': (res) =>
    pipeline(async function* () {
      yield await turn('no');
    }, unauthorized(res)).catch(() => {}),
  'a file': (res) =>
    res.sendFile
      ? new Promise((done) => res.status(401).sendFile(__filename, done))
      : closed(createReadStream(__filename), unauthorized(res)),
};

function closed(source: Readable, res) {
  source.pipe(res);
  return new Promise((done) => source.on('close', done));
}

const VERDICTS: Record<string, (res: any, allowed: boolean) => boolean> = {
  'its own verdict': (_res, allowed) => allowed,
  headersSent: (res) => !res.headersSent,
  writableEnded: (res) => !res.writableEnded,
  statusCode: (res) => res.statusCode !== 401 && res.statusCode !== 302,
};

const ON_RES: Record<string, Check> = {};
for (const [means, send] of Object.entries(SENDERS)) {
  for (const [sign, goesOn] of Object.entries(VERDICTS)) {
    ON_RES[`sends ${means} and goes by ${sign}`] = async (res, allowed, pause) => {
      await pause();
      if (!allowed) await send(res);
      return goesOn(res, allowed);
    };
  }
}
for (const sign of ['headersSent', 'writableEnded']) {
  ON_RES[`refuses unless ${sign}`] = async (res, allowed, pause) => {
    await pause();
    if (allowed || res[sign]) return true;
    return !unauthorized(res).end();
  };
}
ON_RES['sets the status before it waits'] = async (res, allowed, pause) => {
  if (!allowed) unauthorized(res);
  await pause();
  return res.statusCode !== 401 || !res.end();
};

const ON_CTX: Record<string, Check> = {
  async 'throws unless headerSent'(ctx, allowed, pause) {
    await pause();
    if (!allowed && !ctx.headerSent) ctx.throw(401);
    return true;
  },
  async 'sets a stream and goes by ctx.status'(ctx, allowed, pause) {
    await pause();
    if (!allowed) Object.assign(ctx, { status: 401, body: Readable.from(['no']) });
    return ctx.status !== 401;
  },
  async 'redirects and goes by ctx.status'(ctx, allowed, pause) {
    await pause();
    if (!allowed) ctx.redirect('/login');
    return ctx.status !== 302;
  },
  async 'sets ctx.status before it waits'(ctx, allowed, pause) {
    if (!allowed) ctx.status = 403;
    await pause();
    return ctx.status !== 403;
  },
};

type Step = (req: any, res: any, ctx?: any) => Promise<boolean>;
type Build = (guarded: boolean, auth: Step, secret: (req: any) => void) => RequestListener;

const OPTIONS = { limitMs: 60_000 };

const SERVICES: { name: string; build: Build; checks: Record<string, Check>; stops?: boolean }[] = [
  ...EXPRESSES.map(({ name, load }) => {
    const build: Build = (guarded, auth, secret) =>
      load()()
        .use(guarded ? expressDeadline(OPTIONS) : (_req, _res, next) => next())
        .use((req, res, next) => void auth(req, res).then((goesOn) => goesOn && next(), next))
        .use((req, res) => res.end(secret(req)));
    return { name, build, checks: ON_RES, stops: true };
  }),
  ...KOAS.map(({ name, load }) => {
    const build: Build = (guarded, auth, secret) =>
      Object.assign(new (load())(), { silent: true })
        .use(guarded ? koaDeadline(OPTIONS) : (_ctx, next) => next())
        .use(async (ctx, next) => (await auth(ctx.req, ctx.res, ctx)) && next())
        .use((ctx) => (ctx.body = `${secret(ctx.req)}`))
        .callback();
    return { name, build, checks: { ...ON_RES, ...ON_CTX } };
  }),
  {
    name: 'timebound/http',
    checks: ON_RES,
    build(guarded, auth, secret) {
      const listener = async (req, res) => (await auth(req, res)) && res.end(secret(req));
      return guarded ? httpDeadline(OPTIONS, listener) : listener;
    },
  },
];

describe.each(SERVICES)('an auth check on $name', ({ build, checks, stops }) => {
  /** Puts every check to one request, and names those that let it through. */
  async function lettingThrough({ guarded = true, late = false, writes = false, allowed = false }) {
    const names = Object.keys(checks);
    const nameOf = (req) => names[Number(req.url.slice(1))];
    const through: string[] = [];
    let decided = 0;
    const auth: Step = (req, res, ctx) => {
      if (writes) markWrite();
      const name = nameOf(req);
      const pause = () => (late ? runOut({ req, res }) : turn());
      const decision = checks[name](name in ON_CTX ? ctx : res, allowed, pause);
      return decision.finally(() => setImmediate(() => decided++));
    };
    const origin = await serve(build(guarded, auth, (req) => void through.push(nameOf(req))));
    const options = { method: writes ? 'POST' : 'GET' };
    await Promise.all(
      names.map(async (_name, index) => {
        const { status } = await visit(`${origin}/${index}`, options);
        expect(status === 504).toBe(late);
      }),
    );
    await until(() => decided === names.length);
    return through.sort();
  }
  const everyone = Object.keys(checks).sort();

  test('without timebound refuses an outsider, and lets a user in', async () => {
    expect(await lettingThrough({ guarded: false })).toEqual([]);
    expect(await lettingThrough({ guarded: false, allowed: true })).toEqual(everyone);
  });

  test.each([
    { late: false, writes: false },
    { late: false, writes: true },
    { late: true, writes: false },
    { late: true, writes: true },
  ])('refuses an outsider: %j', async (when) => {
    expect(await lettingThrough(when)).toEqual([]);
  });

  test("lets a user's write go on after the 504, and a read only if it cannot be stopped", async () => {
    expect(await lettingThrough({ late: true, writes: true, allowed: true })).toEqual(everyone);
    expect(await lettingThrough({ late: true, allowed: true })).toEqual(stops ? [] : everyone);
  });
});
