import http from 'node:http';
import { PassThrough, Readable } from 'node:stream';
import compression from 'compression';
import { bulkhead } from '../../src';
import { deadline } from '../../src/http';
import { EXPRESSES, SERVERS, setLimit, type Visit } from '../support/frameworks';
import { never, recordEvents, serve, until } from '../support/servers';
import { visit } from '../support/visitors';

const full = bulkhead({ name: 'users', max: 1 });

// Work with no deadline is never refused, so the queue stays full.
beforeAll(() => {
  for (let i = 0; i <= 100_000; i++) void full.run(never);
});

/** With the caller's limit in force, a 504 for lack of time would be marked as final. */
const HURRIED = { 'X-Timeout-Ms': 50_000 };

/** A login check that takes any error for a bad password. */
const logIn = () => Promise.race([full.run(never), full.run(never)]).catch(() => false);

function setStatus({ res, ctx }: Visit, status: number) {
  if (ctx) ctx.status = status;
  else res.statusCode = status;
}

const REFUSALS: [string, (visit: Visit) => unknown][] = [
  ['a body', (visit) => (setStatus(visit, 401), 'no')],
  ['a stream', (visit) => (setStatus(visit, 400), Readable.from(['no']))],
  ['a 500', (visit) => (setStatus(visit, 500), 'no')],
  ['an error', () => Promise.reject(Object.assign(new Error('no'), { status: 401 }))],
  ['writeHead', ({ res }) => void res.writeHead(401, { 'WWW-Authenticate': 'Basic' }).end('no')],
  ['writes', (visit) => (setStatus(visit, 401), visit.res.write('n'), void visit.res.end('o'))],
  ['a flush', (visit) => (setStatus(visit, 401), visit.res.flushHeaders())],
  ['a later tick', ({ res }) => void setTimeout(() => res.writeHead(404).end('no'), 5)],
  [
    "Node's own end",
    (visit) => {
      setStatus(visit, 401);
      http.ServerResponse.prototype.end.call(visit.res, 'no', 'utf8');
    },
  ],
];

describe.each(SERVERS)('a request whose work was shed, on $name', ({ listener, family }) => {
  const start = (reply: (visit: Visit) => unknown) =>
    serve(
      listener({ limitMs: 60_000 }, async (visit) => {
        if (visit.req.url === '/healthy') return 'fine';
        await logIn();
        return reply(visit);
      }),
    );

  // On a plain server, any other error is Node's to report.
  test.each(REFUSALS.filter(([name]) => family !== 'http' || name !== 'an error'))(
    'gets the 504 in place of a failure sent by %s, on a connection that still works',
    async (_name, refuse) => {
      const events = recordEvents();
      const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
      const origin = await start(refuse);
      const { status, headers, text } = await visit(origin, { agent, headers: HURRIED });
      expect([status, JSON.parse(text).detail]).toEqual([504, expect.stringMatching(/waiting/)]);
      expect(headers).toMatchObject({ connection: 'keep-alive' });
      expect(headers).not.toHaveProperty('x-deadline-expired');
      expect(events.filter(({ type }) => type.startsWith('request.'))).toMatchObject([
        { type: 'request.expired', stage: 'queued' },
      ]);
      expect((await visit(`${origin}/healthy`, { agent })).text).toBe('fine');
    },
  );

  test.each([200, 302])("keeps a fallback's %d", async (status) => {
    const origin = await start((visit) => (setStatus(visit, status), 'cached'));
    expect(await visit(origin)).toMatchObject({ status, text: 'cached' });
  });

  test("lifts the deadline for a fallback's stream, though that is quiet at first", async () => {
    const origin = await start((visit) => {
      const body = new PassThrough();
      setImmediate(() => {
        setLimit(visit, 1);
        setTimeout(() => body.end('cached'), 20);
      });
      if (family === 'express' || family === 'http') visit.res.flushHeaders();
      return body;
    });
    expect(await visit(origin)).toMatchObject({ status: 200, text: 'cached' });
  });
});

test.each(EXPRESSES)('on $name, the 504 passes compression and is logged', async ({ app }) => {
  const lines: number[] = [];
  const built = app().deadline({ limitMs: 60_000 });
  built.use(({ res }) => void res.on('finish', () => lines.push(res.statusCode)));
  built.use(logIn).native.use(compression({ threshold: 0 }));
  const origin = await serve(built.handle(({ res }) => void res.status(401).send('no')));
  const { status, text } = await visit(origin, { headers: { 'Accept-Encoding': 'gzip' } });
  expect([status, JSON.parse(text).status]).toEqual([504, 504]);
  await until(() => lines.length);
  expect(lines).toEqual([504]);
});

test.each(EXPRESSES)('on $name, no error handler redirects for a refusal', async ({ app }) => {
  const { native } = app().deadline({ limitMs: 60_000 });
  native.use(() => Promise.race([full.run(never), full.run(never)]));
  native.use((_error, _req, res, _next) => res.redirect('/login'));
  expect((await visit(await serve(native))).status).toBe(504);
});

test('a request can fall back from tens of thousands of refusals', async () => {
  const jobs = () => Array.from({ length: 20_000 }, () => full.run(never).catch(() => {}));
  const listener = deadline({ limitMs: 60_000 }, async (_req, res) => {
    await Promise.all(jobs().slice(0, -1));
    res.end('cached');
  });
  expect(await visit(await serve(listener))).toMatchObject({ status: 200, text: 'cached' });
});
