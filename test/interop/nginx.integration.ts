import { fork } from 'node:child_process';
import { once } from 'node:events';
import type { IncomingHttpHeaders } from 'node:http';
import path from 'node:path';
import type { RequestHandler } from 'express';
import { isCallerGone, RetryBudget } from 'timebound';
import { deadlineFetch } from 'timebound/fetch';
import {
  afterTest,
  failureOf,
  never,
  recordEvents,
  serve,
  until,
} from '../../packages/core/test/support/servers';
import { blockOf } from '../support/markdown';
import { nginx } from './support/proxies';
import { expectAtMost, service, within } from './support/service';

/** A service behind nginx that answers with what `callee` gave it. */
async function hopTo(callee: string, options = {}) {
  const call = deadlineFetch({ budget: new RetryBudget(), ...options });
  const origin = await service(async (_req, res) => {
    const reply = await call(callee);
    res.status(reply.status).send(await reply.text());
  });
  return nginx([origin]);
}

/** A service behind nginx that keeps the headers of its requests. */
async function lastHop(handler: RequestHandler) {
  const seen: IncomingHttpHeaders[] = [];
  const origin = await service(
    (req, res, next) => (seen.push(req.headers), handler(req, res, next)),
  );
  return { seen, origin: await nginx([origin]) };
}

const unavailable: RequestHandler = (_req, res) => res.sendStatus(503);

describe('through nginx at every hop', () => {
  test('the deadline shrinks by a margin a hop', async () => {
    const last = await lastHop((_req, res) => res.end());

    const reply = await fetch(await hopTo(await hopTo(last.origin)), within(5000));

    expect(reply.headers.get('server')).toMatch(/^nginx/);
    expectAtMost(last.seen[0]['x-timeout-ms'], 4900);
  });

  test('X-Retry-Attempt is carried on, and stops retries further down', async () => {
    const last = await lastHop(unavailable);

    await fetch(await hopTo(await hopTo(last.origin)), { headers: { 'X-Retry-Attempt': '2' } });

    expect(last.seen.map((headers) => headers['x-retry-attempt'])).toEqual(['2']);
  });

  test('X-Retry-Exhausted comes back, and stops retries further up', async () => {
    const last = await lastHop(unavailable);

    const reply = await fetch(await hopTo(await hopTo(last.origin)));

    expect([reply.status, reply.headers.get('X-Retry-Exhausted')]).toEqual([503, '1']);
    expect(last.seen.map((headers) => headers['x-retry-attempt'])).toEqual([undefined, '1', '2']);
  });

  test('X-Deadline-Expired comes back, and the early 504 is not retried', async () => {
    const last = await lastHop(never);
    const wide = { marginMs: 300 };

    const reply = await fetch(await hopTo(await hopTo(last.origin, wide), wide), within(1500));

    expect([reply.status, reply.headers.get('X-Deadline-Expired')]).toEqual([504, '1']);
    expect(reply.headers.has('X-Retry-Exhausted')).toBe(false);
    expect(last.seen).toHaveLength(1);
  });

  test('a hang-up reaches the last service', async () => {
    const user = new AbortController();
    let signal: AbortSignal | undefined;
    const last = await lastHop((req) => ((signal = req.deadline.signal), user.abort()));

    await failureOf(fetch(await hopTo(last.origin), { signal: user.signal }));

    await until(() => isCallerGone(signal!.reason));
  });
});

test("four processes keep the fleet's retries to a failing service within 10%", async () => {
  const received = { first: 0, retries: 0 };
  const failing = await serve((req, res) => {
    received[req.headers['x-retry-attempt'] ? 'retries' : 'first']++;
    res.writeHead(503).end();
  });
  const callee = await nginx([failing]);
  const members = Array.from({ length: 4 }, async () => {
    const program = path.join(__dirname, 'programs/fleet-member.ts');
    const child = fork(program, [callee], { execArgv: ['--import', 'tsx'] });
    const exited = once(child, 'exit');
    afterTest(() => (child.kill(), exited));
    return `http://127.0.0.1:${(await once(child, 'message'))[0]}`;
  });
  const fleet = await nginx(await Promise.all(members));

  const pids = new Set();
  const user = async () => {
    for (let i = 0; i < 100; i++) pids.add(await (await fetch(fleet)).json());
  };
  await Promise.all(Array.from({ length: 12 }, user));

  expect(pids.size).toBe(4);
  expect(received.first).toBe(1200);
  const share = received.retries / (received.first + received.retries);
  expect(share).toBeLessThanOrEqual(0.1);
  expect(share).toBeGreaterThan(0.05);
}, 60_000);

describe('requestStartHeader, when nginx queues a request for a second', () => {
  const STAMP = blockOf('docs/interop.md', 'nginx');
  const charging = { requestStartHeader: 'X-Request-Start' };

  /** The reply to a request that waits in `limit_req` behind another. */
  async function queued(options: object, headers: object, stamp = STAMP) {
    const origin = await nginx(
      [await service((req, res) => res.json(req.deadline.remainingMs()), options)],
      {
        http: 'limit_req_zone $server_port zone=queue:64k rate=1r/s;',
        proxy: `limit_req zone=queue burst=1; ${stamp}`,
      },
    );
    await fetch(origin);
    return fetch(origin, { headers: { ...headers } });
  }

  test('charges the wait, whatever stamp the client sent', async () => {
    const forged = { 'X-Request-Start': `t=${Date.now() / 1000 + 30}` };

    expectAtMost(await (await queued(charging, forged)).json(), 9500);
  });

  test('answers 504 without running the handler if the wait used up the time', async () => {
    const events = recordEvents();

    expect((await queued(charging, within(400).headers)).status).toBe(504);
    expect(events).toMatchObject([{ type: 'request.expired', stage: 'arrival', limit: 'caller' }]);
  });

  test.each([
    ['without the option', {}, STAMP],
    [
      'if $msec is read only on the way out',
      charging,
      'proxy_set_header X-Request-Start "t=$msec";',
    ],
  ])('the wait goes unseen %s', async (_name, options, stamp) => {
    expect(await (await queued(options, {}, stamp)).json()).toBeGreaterThan(9500);
  });
});
