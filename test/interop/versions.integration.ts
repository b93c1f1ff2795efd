// A fleet is upgraded one service at a time, and a service may hold two versions through its
// dependencies. The last release is built from this repository's history.

import fs from 'node:fs';
import type { IncomingMessage } from 'node:http';
import path from 'node:path';
import { runProgram } from '../../packages/core/test/support/child';
import { failureOf, serve, until } from '../../packages/core/test/support/servers';
import { buildFolder, ROOT, run, runTool } from '../support/commands';
import { expectAtMost, within } from './support/service';

const RELEASE = '50fa2724477428f456ff7cbfa8782ecece1ff328';
const [OLD, NEW] = [buildFolder(), ROOT];

/** Ample for two processes that have just started to pass a request on, on a busy machine. */
const LIMIT_MS = 2000;
const CHARGE_MS = 2500;
const POST = { method: 'POST', ...within(LIMIT_MS) };

// Each test starts its own processes.
jest.setTimeout(60_000);

beforeAll(() => {
  run(ROOT, 'git', 'archive', '--output', path.join(OLD, 'source.tar'), RELEASE);
  run(OLD, 'tar', '-xf', 'source.tar');
  runTool(ROOT, OLD, 'tsc', '--project', 'tsconfig.build.json', '--noCheck');
}, 120_000);

afterAll(() => fs.rmSync(OLD, { recursive: true }));

/** A service without timebound, for the end of a chain. It stalls on any path but these. */
async function backend() {
  const seen: IncomingMessage[] = [];
  const origin = await serve((req, res) => {
    seen.push(req.resume());
    if (req.url === '/' || req.url === '/record') res.end('ok');
    if (req.url === '/charge') setTimeout(() => res.end(), CHARGE_MS);
    if (req.url === '/down') res.writeHead(503).end();
  });
  return { origin, seen, paths: () => seen.map(({ url }) => url) };
}

/** A process of its own, with the client of one version and the middleware of any. */
async function hop(next: string, client: string, middleware = [client]) {
  const program = runProgram(path.join(__dirname, 'programs/hop.ts'), [
    next,
    client,
    ...middleware,
  ]);
  return `http://127.0.0.1:${await program.firstLine()}`;
}

async function chain(edge: string, inner: string) {
  const last = await backend();
  return { ...last, origin: await hop(await hop(last.origin, inner), edge) };
}

describe.each([
  ['0.3.0 calling this version', OLD, NEW],
  ['this version calling 0.3.0', NEW, OLD],
])('%s', (_name, edge, inner) => {
  test.each(['GET', 'POST'])('passes on the time of a %s, less a margin a hop', async (method) => {
    const { origin, seen } = await chain(edge, inner);

    expect(await (await fetch(origin, { method, ...within(5000) })).text()).toBe('ok');
    expectAtMost(seen[0].headers['x-timeout-ms'], 4900);
  });

  test('retries at the last hop alone, and says so', async () => {
    const { origin, seen } = await chain(edge, inner);

    const reply = await fetch(`${origin}/down`);

    expect([reply.status, reply.headers.get('X-Retry-Exhausted')]).toEqual([503, '1']);
    expect(seen.map(({ headers }) => headers['x-retry-attempt'])).toEqual([undefined, '1', '2']);
  });

  test('retries nothing for a retry', async () => {
    const { origin, seen } = await chain(edge, inner);

    await fetch(`${origin}/down`, { headers: { 'X-Retry-Attempt': '1' } });

    expect(seen).toHaveLength(1);
  });

  test("marks the 504 for the caller's time, and retries none", async () => {
    const { origin, seen } = await chain(edge, inner);

    const reply = await fetch(`${origin}/stall`, within(LIMIT_MS));

    expect([reply.status, reply.headers.get('X-Deadline-Expired')]).toEqual([504, '1']);
    expect(seen).toHaveLength(1);
  });

  test('sees a slow write through, after a 504 that is on time', async () => {
    const { origin, paths } = await chain(edge, inner);

    expect((await fetch(`${origin}/next/order`, POST)).status).toBe(504);

    await until(() => paths().length === 2, 15_000);
    expect(paths()).toEqual(['/charge', '/record']);
  });

  test('gives the real outcome of a slow write to a caller who will wait, and passes its priority on', async () => {
    const { origin, seen } = await chain(edge, inner);
    const headers = { ...POST.headers, 'X-Timeout-Grace-Ms': '9000', 'X-Priority': 'low' };

    expect((await fetch(`${origin}/next/order`, { ...POST, headers })).status).toBe(200);

    expect(seen.map(({ headers }) => headers['x-priority'])).toEqual(['low', 'low']);
  });

  test('passes on a hang-up', async () => {
    const { origin, seen } = await chain(edge, inner);
    const user = new AbortController();
    const reply = failureOf(fetch(`${origin}/stall`, { signal: user.signal }));
    await until(() => seen.length);

    user.abort();

    await Promise.all([reply, until(() => seen[0].socket.destroyed)]);
  });
});

describe('an assumed or marked write, with 0.3.0 as the callee', () => {
  test.each([
    ['assumed', 'POST'],
    ['marked', 'GET'],
  ])('is seen through to the end of the chain when it is %s', async (kind, method) => {
    const { origin, seen, paths } = await chain(NEW, OLD);

    expect((await fetch(`${origin}/${kind}`, { ...POST, method })).status).toBe(504);

    await until(() => paths().length === 2, 15_000);
    expect(paths()).toEqual(['/charge', '/record']);
    expect(seen.map(({ headers }) => headers['x-write-under-way'])).toEqual(['1', '1']);
  });
});

describe('one process with both versions', () => {
  test.each([
    ["0.3.0's middleware first, and its client", OLD, [OLD, NEW]],
    ["0.3.0's middleware first, and this version's client", NEW, [OLD, NEW]],
    ["0.3.0's middleware second, and its client", OLD, [NEW, OLD]],
    ["0.3.0's middleware second, and this version's client", NEW, [NEW, OLD]],
  ])('keeps and passes on deadlines with %s', async (_name, client, middleware) => {
    const last = await backend();
    const origin = await hop(last.origin, client, middleware);

    for (const ms of [0, LIMIT_MS]) {
      const reply = await fetch(`${origin}/stall`, within(ms));
      expect(await reply.json()).toMatchObject({ status: 504 });
    }
    expect(await (await fetch(origin, within(5000))).text()).toBe('ok');

    expect(last.paths()).toEqual(['/stall', '/']);
    expectAtMost(last.seen[1].headers['x-timeout-ms'], 4950);
  });

  test.each([
    ["0.3.0's client under this version's middleware", OLD, NEW],
    ["this version's client under 0.3.0's middleware", NEW, OLD],
  ])('serves and times out, but passes on no deadline, with %s', async (_name, client, root) => {
    const last = await backend();
    const origin = await hop(last.origin, client, [root]);

    expect((await fetch(`${origin}/stall`, within(LIMIT_MS))).status).toBe(504);
    expect(await (await fetch(origin, within(5000))).text()).toBe('ok');

    expect(last.seen[1].headers).not.toHaveProperty('x-timeout-ms');
  });

  test("recognises each other's errors", () => {
    const versions = [OLD, NEW].map((root) => require(path.join(root, 'dist/core/src')));

    for (const [one, other] of [versions, versions.toReversed()]) {
      expect(one.isDeadlineExceeded(new other.DeadlineExceededError())).toBe(true);
      expect(one.isCallerGone(new other.CallerGoneError())).toBe(true);
    }
  });
});
