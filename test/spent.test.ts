import http from 'node:http';
import net from 'node:net';
import axios from 'axios';
import express from 'express';
import pg from 'pg';
import { deadlineInterceptor } from '../packages/axios/src';
import { bulkhead, RetryBudget } from '../packages/core/src';
import {
  deadOrigin,
  never,
  recordEvents,
  serve,
  until,
} from '../packages/core/test/support/servers';
import { pass, stall, steadyClock } from '../packages/core/test/support/steady-clock';
import { deadline } from '../packages/express/src';
import { deadlineFetch } from '../packages/fetch/src';
import { deadlinePool } from '../packages/pg/src';

const AMPLE = { limitMs: 10_000 };
const OUTSIDER = { headers: { 'X-Forwarded-For': '203.0.113.7' } };

beforeEach(steadyClock);

/** A service that replies once `handler` has, and leaves errors to Express. */
function service(options: object, handler: (req: any, res: any) => unknown) {
  const app = express().set('env', 'test').use(deadline(options));
  return serve(app.use(async (req, res) => void (await handler(req, res), res.end())));
}

/** A callee's 504 has half the margin in which to arrive, however busy the machine. */
const WIDE = { marginMs: 300 };

function client(options = {}) {
  const api = axios.create({ proxy: false });
  api.interceptors.request.use(
    deadlineInterceptor({ budget: new RetryBudget(), ...WIDE, ...options }),
  );
  return api;
}

/** Sends one request to an edge service, and returns its event of the given type. */
async function edgeEvent(limitMs: number, handler: () => unknown, type = 'request.expired') {
  const events = recordEvents();
  const reply = await fetch(`${await service({ limitMs }, handler)}/edge`, OUTSIDER);
  expect(reply.status).toBe(504);
  expect(reply.headers.get('server-timing')).toBeNull();
  return events.findLast((event) => event.type === type && (event.path ?? '/edge') === '/edge');
}

/** Without the wait for the event loop, which a busy machine may add to any request. */
const namesIn = (event: any) =>
  event.spent.map(({ name }: any) => name).filter((name: string) => !name.endsWith('queue'));
const msOf = (event: any, name: string) => event.spent.find((s: any) => s.name === name)?.ms ?? 0;

const httpGet = (url: string, options = {}) =>
  new Promise((resolve, reject) =>
    http.get(url, options, (res) => res.resume().on('close', resolve)).on('error', reject),
  );

describe('one event at the edge', () => {
  it('names the hop that took the time, and its own limit as the one that ran out', async () => {
    const redis = bulkhead({ name: 'redis' });
    const stock = await service(AMPLE, () => redis.run(never));
    const orders = await service(AMPLE, async (_req, res) =>
      res.status((await deadlineFetch(WIDE)(`${stock}/items/7?key=secret`)).status),
    );
    const event = await edgeEvent(1200, () => client().get(`${orders}/orders/7`));

    expect(event).toMatchObject({ limit: 'local', limitMs: 1200, calleeLimit: undefined });
    expect(namesIn(event)).toEqual([
      orders,
      `${orders} > ${stock}`,
      `${orders} > ${stock} > redis`,
    ]);
    expect(msOf(event, `${orders} > ${stock} > redis`)).toBeGreaterThan(300);
  });

  it("names a limit two hops down, when the edge's own time has not run out", async () => {
    const stock = await service({ limitMs: 100 }, never);
    const orders = await service(AMPLE, () => client({ attempts: 1 }).get(stock));
    const event = await edgeEvent(5000, () => client().get(orders), 'retry.refused');

    expect(event).toMatchObject({
      service: orders,
      status: 504,
      calleeLimit: { service: `${orders} > ${stock}`, limit: 'local', limitMs: 100 },
    });
    expect(msOf(event, `${orders} > ${stock}`)).toBeGreaterThanOrEqual(99);
  });

  it('blames the slow service, and not the healthy one that is refused after it', async () => {
    const auth = await service(AMPLE, () => pass(880));
    const called = jest.fn();
    const catalog = await service(AMPLE, called);
    const event = await edgeEvent(1000, async () => {
      await fetch(auth);
      await client().get(catalog);
    });

    expect(called).not.toHaveBeenCalled();
    expect(namesIn(event)).toEqual([auth]);
    expect(msOf(event, auth)).toBeGreaterThanOrEqual(879);
  });

  it.each(['postgres', 'redis'])('tells a stall in %s from one in the other', async (stalled) => {
    const { port } = new URL(await serve(net.createServer()));
    const pool = deadlinePool(new pg.Pool({ host: '127.0.0.1', port: +port, user: 'app' }));
    const redis = bulkhead({ name: 'redis' });
    const orders = await service(AMPLE, () =>
      stalled === 'redis' ? redis.run(never) : pool.query('SELECT secret'),
    );

    const event = await edgeEvent(700, () => client().get(orders));

    expect(namesIn(event)).toEqual([orders, `${orders} > ${stalled}`]);
  });

  it('adds up the attempts of a callee that retried, and names the limit they ran into', async () => {
    const redis = bulkhead({ name: 'redis' });
    let attempts = 0;
    const stock = await service({ limitMs: 100 }, () => (++attempts < 3 ? redis.run(never) : 0));
    const orders = await service(AMPLE, () => client().get(stock).then(never));

    const event = await edgeEvent(1600, () => client().get(orders));

    expect(attempts).toBe(3);
    expect(msOf(event, `${orders} > ${stock}`)).toBeGreaterThanOrEqual(199);
    expect(msOf(event, `${orders} > ${stock} > redis`)).toBeGreaterThan(120);
    expect(event.calleeLimit).toMatchObject({ service: `${orders} > ${stock}`, limitMs: 100 });
  });
});

describe.each([
  ['node:http', httpGet],
  ['fetch', (url: string, options = {}) => fetch(url, options).then((reply) => reply.text())],
])('calls by plain %s', (_name, get) => {
  it('count while in flight, once however many, and to the end of the body', async () => {
    const silent = await serve(() => {});
    const trickling = await serve((_req, res) => void res.write('more to come'));

    const event = await edgeEvent(300, () =>
      Promise.allSettled([get(`${silent}/a?key=secret`), get(silent), get(trickling)]),
    );

    expect(namesIn(event).sort()).toEqual([silent, trickling].sort());
    for (const ms of [msOf(event, silent), msOf(event, trickling)]) {
      expect(ms).toBeGreaterThan(event.elapsedMs / 2);
      expect(ms).toBeLessThanOrEqual(event.elapsedMs + 5);
    }
  });

  it('stop counting once answered, refused or aborted', async () => {
    const caller = new AbortController();
    const quick = await serve((_req, res) => void res.end('ok'));
    const silent = await serve(() => caller.abort());
    const dead = await deadOrigin();
    let tookMs = Infinity;

    const event = await edgeEvent(500, async () => {
      const startedAt = performance.now();
      await Promise.allSettled([get(quick), get(dead), get(silent, { signal: caller.signal })]);
      tookMs = performance.now() - startedAt;
      await never();
    });

    expect(namesIn(event)).toContain(quick);
    for (const { ms } of event.spent) expect(ms).toBeLessThan(tookMs + 150);
  });

  it("take in a callee's account, cleaned and no longer than the call", async () => {
    const account = ['cdn;dur=1', 'timebound;dur=999999;desc="<b>"'];
    const callee = await serve((_req, res) => {
      void pass(20).then(() => res.writeHead(504, { 'SERVER-TIMING': account }).end());
    });

    const event = await edgeEvent(300, () => get(callee).then(never));

    expect(namesIn(event)).toEqual([callee, `${callee} > _b_`]);
  });
});

describe('a call by node:http', () => {
  it('counts while it is connecting', async () => {
    const event = await edgeEvent(100, () => httpGet('http://localhost:1', { lookup() {} }));
    expect(namesIn(event)).toEqual(['http://localhost:1']);
  });

  it('stops counting when its body has come, even if nobody reads it', async () => {
    const callee = await serve((_req, res) => void res.end('unread'));
    const event = await edgeEvent(
      500,
      () => (http.get(callee, () => {}).on('error', () => {}), never()),
    );
    expect(msOf(event, callee)).toBeLessThan(400);
  });

  it.each([
    ['credentials', { auth: 'user:secret' }, undefined],
    ['a Host header that was passed on', { headers: { Host: '<b>:1' } }, 'http://127.0.0.1'],
    ['a forward proxy', { path: 'http://u:secret@localhost:1/a' }, 'http://localhost:1'],
  ])('is named by its origin alone, given %s', async (_what, options, name) => {
    const silent = await serve(() => {});
    const event = await edgeEvent(100, () => httpGet(silent, options));
    expect(namesIn(event)).toEqual([name ?? silent]);
  });
});

it('names the wait for a busy event loop', async () => {
  const events = recordEvents();
  const origin = await service({ limitMs: 200 }, () => stall(30));

  await Promise.all(Array.from({ length: 20 }, () => fetch(origin)));

  const shed = events.findLast(({ stage }) => stage === 'queued');
  expect(shed.spent).toMatchObject([{ name: 'queue' }]);
  expect(msOf(shed, 'queue')).toBeGreaterThan(shed.elapsedMs / 2);
});

describe('Server-Timing', () => {
  const stalled = () =>
    service({ limitMs: 100 }, (_req, res) => {
      res.setHeader('Server-Timing', 'cache;desc=miss');
      return httpGet('http://localhost:1', { lookup() {} });
    });
  const timingOf = async (url: string, init = {}) =>
    (await fetch(url, init)).headers.get('server-timing');

  it("is on a trusted caller's 504, beside the service's own metrics", async () => {
    expect(await timingOf(await stalled())).toMatch(
      /^timebound-limit;dur=100;kind=local, timebound;dur=\d+;desc="http:\/\/localhost:1", (timebound;dur=\d+;desc="queue", )?cache;desc=miss$/,
    );
  });

  it('shows an outsider nothing of ours', async () => {
    expect(await timingOf(await stalled(), OUTSIDER)).toBe('cache;desc=miss');
  });

  it.each([
    ['setHeader', (res: any, from: any) => res.status(504).set(from.headers)],
    ['writeHead', (res: any, from: any) => res.writeHead(504, from.headers)],
    ['writeHead, raw', (res: any, from: any) => res.writeHead(504, 'Late', from.rawHeaders)],
  ])("is rewritten when a proxy copies its callee's headers with %s", async (_how, copy) => {
    const callee = await stalled();
    const app = express().use(deadline(AMPLE));
    const gateway = await serve(
      app.use((_req, res) => http.get(callee, (from) => from.pipe(copy(res, from)))),
    );

    expect(await timingOf(gateway, OUTSIDER)).toBe('cache;desc=miss');
    expect(await timingOf(gateway)).toContain(`desc="${callee} > http://localhost:1"`);
  });

  it('is not on a healthy reply', async () => {
    const callee = await serve((_req, res) => void pass(5).then(() => res.end()));
    expect(await timingOf(await service(AMPLE, () => httpGet(callee)))).toBeNull();
  });
});

it('says where the time went under enforce: false, and how long the request really took', async () => {
  const events = recordEvents();
  const auth = await serve((_req, res) => void pass(300).then(() => res.end()));
  const edge = await service({ limitMs: 100, enforce: false }, () => httpGet(auth));

  expect((await fetch(edge)).status).toBe(200);

  await until(() => events.length === 2);
  expect(events).toMatchObject([
    { type: 'request.expired', enforced: false, spent: [{ name: auth }] },
    { type: 'request.overran', enforced: false, limitMs: 100 },
  ]);
  expect(events[1].elapsedMs).toBeGreaterThanOrEqual(299);
});
