import axios from 'axios';
import axiosRetry from 'axios-retry';
import express from 'express';
import Koa from 'koa';
import { deadlineInterceptor } from '../packages/axios/src';
import {
  currentDeadline,
  isCallerGone,
  isDeadlineExceeded,
  RetryBudget,
} from '../packages/core/src';
import { never, serve, until } from '../packages/core/test/support/servers';
import { steadyClock } from '../packages/core/test/support/steady-clock';
import { deadline as expressDeadline } from '../packages/express/src';
import { deadline as koaDeadline } from '../packages/koa/src';

type Handler = () => Promise<unknown>;

/** A service that replies with what `handler` returns, and leaves errors to the framework. */
const frameworks = {
  express(handler: Handler, options?: any) {
    const app = express().set('env', 'test');
    if (options) app.use(expressDeadline(options));
    app.use(async (_req, res) => void res.send(await handler()));
    return serve(app);
  },
  koa(handler: Handler, options?: any) {
    const app = new Koa();
    app.silent = true;
    if (options) app.use(koaDeadline(options));
    app.use(async (ctx) => void (ctx.body = await handler()));
    return serve(app.callback());
  },
};

/** Each client has a budget of its own, as it would in a process of its own. */
function timeboundClient() {
  const client = axios.create({ proxy: false });
  client.interceptors.request.use(deadlineInterceptor({ budget: new RetryBudget() }));
  return client;
}

function plainClient() {
  const client = axios.create({ proxy: false });
  axiosRetry(client, { retries: 2 });
  return client;
}

/** Far more turns of the loop than a reply needs to come up the longest chain. */
const SLACK_MS = 400;

beforeEach(steadyClock);

describe.each([
  ['express', 'koa'],
  ['koa', 'express'],
] as const)('a chain that starts with %s and alternates with %s', (...order) => {
  /** Starts `depth` services that each call the next, and returns the edge's origin. */
  async function chain({
    depth,
    last,
    every,
    edge,
    fallback,
    plain = false,
  }: {
    depth: number;
    last: Handler;
    /** Options for each service, and more for the first. */
    every?: object;
    edge?: object;
    fallback?: (error: unknown) => unknown;
    plain?: boolean;
  }) {
    const start = (hop: number, handler: Handler) =>
      frameworks[order[hop % 2]](
        handler,
        !plain && { limitMs: 10_000, ...every, ...(hop === 0 && edge) },
      );
    let origin = await start(depth - 1, last);
    for (let hop = depth - 2; hop >= 0; hop--) {
      const [next, client] = [origin, plain ? plainClient() : timeboundClient()];
      const call = async () => (await client.get(next)).data;
      origin = await start(hop, hop === 0 ? () => call().catch(fallback) : call);
    }
    return origin;
  }

  /** A last hop that never answers. It keeps the signal of each request, and when it fired. */
  function stalled() {
    const requests: Array<{ signal: AbortSignal; abortedAt?: number }> = [];
    const handler = () => {
      const request: (typeof requests)[0] = { signal: currentDeadline()!.signal };
      request.signal.addEventListener('abort', () => (request.abortedAt = performance.now()));
      requests.push(request);
      return never();
    };
    return { requests, handler };
  }

  test('passes a reply up, and less time down', async () => {
    const last = async () => ({ leftMs: currentDeadline()!.remainingMs() });
    const origin = await chain({ depth: 5, last, edge: { limitMs: 2000 } });

    const { leftMs } = await (await fetch(origin)).json();

    expect(leftMs).toBeLessThanOrEqual(2000 - 4 * 50);
    expect(leftMs).toBeGreaterThan(1000);
  });

  test.each([2, 5, 10])(
    "%i deep, answers by the edge's limit, with the last hop's signal already fired",
    async (depth) => {
      const { requests, handler } = stalled();
      const origin = await chain({ depth, last: handler, edge: { limitMs: 1200 } });

      const askedAt = performance.now();
      const { status } = await fetch(origin);

      expect(performance.now() - askedAt).toBeLessThan(1200 + SLACK_MS);
      expect(status).toBe(504);
      expect(requests.map(({ signal }) => isDeadlineExceeded(signal.reason))).toEqual([true]);
    },
  );

  test('deeper than its margins allow, answers in time and never reaches the last hop', async () => {
    const { requests, handler } = stalled();
    const origin = await chain({ depth: 20, last: handler, edge: { limitMs: 500 } });

    const askedAt = performance.now();
    const { status } = await fetch(origin);

    expect(performance.now() - askedAt).toBeLessThan(500 + SLACK_MS);
    expect(status).toBe(504);
    expect(requests).toEqual([]);
  });

  /** How long the last hop's signal takes to fire once a user has hung up. */
  async function hangUp(origin: string, { requests }: ReturnType<typeof stalled>) {
    const [user, visit] = [new AbortController(), requests.length];
    fetch(origin, { signal: user.signal }).catch(() => {});
    await until(() => requests[visit]);
    const leftAt = performance.now();
    user.abort();
    await until(() => requests[visit].abortedAt);
    expect(isCallerGone(requests[visit].signal.reason)).toBe(true);
    return requests[visit].abortedAt! - leftAt;
  }

  test('passes a hang-up to the next hop a second later', async () => {
    const last = stalled();

    const delayMs = await hangUp(await chain({ depth: 2, last: last.handler }), last);

    expect(delayMs).toBeGreaterThan(990);
    expect(delayMs).toBeLessThan(1000 + SLACK_MS);
  });

  test('with cancelOnDisconnect, takes a hang-up five deep with no such wait', async () => {
    const last = stalled();
    const origin = await chain({
      depth: 5,
      last: last.handler,
      every: { cancelOnDisconnect: true },
    });

    expect(await hangUp(origin, last)).toBeLessThan(SLACK_MS);
  });

  test.each([2, 3, 8])(
    '%i deep, lets a public edge fall back, and hits the slow last hop once',
    async (depth) => {
      const { requests, handler } = stalled();
      const origin = await chain({
        depth,
        last: handler,
        edge: { limitMs: 1000, trustHeader: false },
        fallback: (error) => (isDeadlineExceeded(error) ? 'fallback' : Promise.reject(error)),
      });

      const reply = await fetch(origin);

      expect([reply.status, await reply.text()]).toEqual([200, 'fallback']);
      expect(requests).toHaveLength(1);
    },
  );

  test.each([
    [3, 'timebound'],
    [81, 'axios-retry'],
  ])('five deep, puts %i requests on a dead last service with %s', async (expected, library) => {
    let hits = 0;
    const last = async () => {
      hits++;
      throw Object.assign(new Error('Down'), { status: 503 });
    };
    const origin = await chain({ depth: 5, last, plain: library === 'axios-retry' });

    const { status } = await fetch(origin);

    expect({ status, hits }).toEqual({ status: 503, hits: expected });
  });
});
