import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import http2 from 'node:http2';
import path from 'node:path';
import { promisify } from 'node:util';
import * as grpc from '@grpc/grpc-js';
import Koa from 'koa';
import {
  currentDeadline,
  deadlineHeaders,
  isCallerGone,
  RetryBudget,
  withDeadline,
} from 'timebound';
import { deadlineFetch } from 'timebound/fetch';
import { deadline } from 'timebound/koa';
import { runProgram } from '../../packages/core/test/support/child';
import {
  afterTest,
  failureOf,
  never,
  recordEvents,
  serve,
  until,
} from '../../packages/core/test/support/servers';
import { callUnary } from './recipes/grpc-client';
import { unary } from './recipes/grpc-server';
import { ASK, listen } from './support/grpc';
import { expectAtMost, service, within } from './support/service';

const HOUR_MS = 3_600_000;

async function grpcServer(ask: grpc.handleUnaryCall<unknown, unknown>) {
  const { server, origin } = await listen(ask);
  afterTest(() => server.forceShutdown());
  return origin;
}

/** A connected client, as a function that starts a call. */
async function grpcClient(origin: string) {
  const client = new grpc.Client(
    `ipv4:${new URL(origin).host}`,
    grpc.credentials.createInsecure(),
    {
      'grpc.enable_http_proxy': 0,
    },
  );
  afterTest(() => client.close());
  await promisify(client.waitForReady.bind(client))(Infinity);
  return (options: grpc.CallOptions, done: grpc.requestCallback<any>) =>
    client.makeUnaryRequest(
      ASK.path,
      ASK.requestSerialize,
      ASK.responseDeserialize,
      {},
      options,
      done,
    );
}

const timeLeftOf = (call: grpc.ServerUnaryCall<unknown, unknown>) =>
  Number(call.getDeadline()) - Date.now();

describe('grpc-timeout', () => {
  test.each([
    [5000, 'm'],
    [48 * HOUR_MS, 'S'],
  ])("is read from a real client's deadline of %d ms", async (ms, unit) => {
    let seen: any;
    const app = new Koa().use(deadline({ limitMs: Infinity, header: 'grpc-timeout' }));
    app.use((ctx) => (seen = { header: ctx.get('grpc-timeout'), ms: ctx.deadline.remainingMs() }));
    const start = await grpcClient(await serve(http2.createServer(app.callback())));

    await failureOf(promisify(start)({ deadline: Date.now() + ms }));

    expect(seen.header.at(-1)).toBe(unit);
    expectAtMost(seen.ms, ms);
  });

  test.each([
    ['1H', HOUR_MS],
    ['2M', 120_000],
    ['3S', 3000],
    ['4000m', 4000],
    ['5000000u', 5000],
    ['99999999H', 2 * HOUR_MS],
    ['100000000m', 2 * HOUR_MS],
    ['3s', 2 * HOUR_MS],
    ['3000', 2 * HOUR_MS],
  ])('of %s gives %d ms under a limit of two hours', async (value, ms) => {
    const origin = await service((req, res) => res.json(req.deadline.remainingMs()), {
      limitMs: 2 * HOUR_MS,
      header: 'grpc-timeout',
    });

    expectAtMost(await (await fetch(origin, { headers: { 'grpc-timeout': value } })).json(), ms);
  });

  test.each([5000, 48 * HOUR_MS])('is written for a real server, from %d ms', async (ms) => {
    let leftMs: number | undefined;
    const origin = await grpcServer((call, done) => ((leftMs = timeLeftOf(call)), done(null, {})));
    const session = http2.connect(origin);
    afterTest(() => session.destroy());
    const headers = await withDeadline(ms, () => deadlineHeaders({ header: 'grpc-timeout' }));

    const call = { ':method': 'POST', ':path': ASK.path, 'content-type': 'application/grpc' };
    const stream = session.request({ ...call, te: 'trailers', ...headers });
    await once(stream.end('\0\0\0\0\x02{}').resume(), 'close');

    expect(headers['grpc-timeout']).toMatch(/^[1-9]\d{0,7}[mS]$/);
    expectAtMost(leftMs, ms > HOUR_MS ? ms - 1000 : ms - 50);
  });

  test('ends with a 504 that a real client reads as UNAVAILABLE', async () => {
    const app = new Koa().use(deadline({ limitMs: 50, header: 'grpc-timeout' })).use(never);
    app.silent = true;
    const start = await grpcClient(await serve(http2.createServer(app.callback())));

    expect((await failureOf(promisify(start)({}))).code).toBe(grpc.status.UNAVAILABLE);
  });
});

describe('the recipe for calling gRPC', () => {
  /** An HTTP service whose handler calls a gRPC server. */
  async function chain(ask: grpc.handleUnaryCall<unknown, unknown> = () => {}) {
    const calls: grpc.ServerUnaryCall<unknown, unknown>[] = [];
    const start = await grpcClient(
      await grpcServer((call, done) => (calls.push(call), ask(call, done))),
    );
    const options = {
      service: 'clock',
      budget: new RetryBudget(),
      retryOn: ({ error }: any) => error.code === grpc.status.UNAVAILABLE,
    };
    const call = () => callUnary(start, options);
    return { calls, call, origin: await service(async (_req, res) => res.json(await call())) };
  }

  test('passes on the time left less the margin, and none outside a deadline', async () => {
    const { origin, call } = await chain((call, done) => done(null, `${timeLeftOf(call)}`));

    expectAtMost(await (await fetch(origin, within(5000))).json(), 4950);
    expect(await call()).toBe('Infinity');
  });

  test('answers 504 on expiry, and stops the call', async () => {
    const events = recordEvents();
    const { origin, calls } = await chain();

    const reply = await fetch(origin, within(500));

    expect([reply.status, reply.headers.get('X-Deadline-Expired')]).toEqual([504, '1']);
    expect(events).toContainEqual(
      expect.objectContaining({ type: 'call.expired', limit: 'caller' }),
    );
    await until(() => calls[0].cancelled);
  });

  test('makes no call with only the margin left', async () => {
    const { origin, calls } = await chain();

    expect((await fetch(origin, within(40))).status).toBe(504);
    expect(calls).toEqual([]);
  });

  test('cancels the call when the user hangs up', async () => {
    const user = new AbortController();
    const { origin, calls } = await chain(() => user.abort());

    await failureOf(fetch(origin, { signal: user.signal }));

    await until(() => calls[0].cancelled);
  });

  test('still calls after the deadline, if a write is under way', async () => {
    const { call } = await chain((_call, done) => done(null, 'recorded'));
    const charges = await serve((_req, res) => setTimeout(() => res.end(), 500));
    let outcome: unknown;
    const origin = await service(async () => {
      await deadlineFetch()(charges, { method: 'POST' });
      outcome = await call().catch((error) => error);
    });

    expect((await fetch(origin, { method: 'POST', ...within(400) })).status).toBe(504);

    await until(() => outcome);
    expect(outcome).toBe('recorded');
  });

  test("retries what it is told to, and passes on a callee's own timeout", async () => {
    const codes = [grpc.status.UNAVAILABLE, grpc.status.DEADLINE_EXCEEDED];
    const { call, calls } = await chain((_call, done) => done({ code: codes.shift() }));

    expect((await failureOf(withDeadline(5000, call))).code).toBe(grpc.status.DEADLINE_EXCEEDED);
    expect(calls).toHaveLength(2);
  });
});

describe('the recipe for serving gRPC', () => {
  const clientOf = async (limitMs: number, handler: () => Promise<unknown>) =>
    promisify(await grpcClient(await grpcServer(unary(limitMs, handler))));

  test("makes the smaller of the caller's time and the limit ambient", async () => {
    const ask = await clientOf(8000, async () => currentDeadline()!.remainingMs());

    expectAtMost(await ask({ deadline: Date.now() + 5000 }), 5000);
    expectAtMost(await ask({}), 8000);
  });

  test("tells the handler of a client's cancel, and closes its call", async () => {
    let callee: ServerResponse | undefined;
    let error: unknown;
    const url = await serve((_req, res) => (callee = res));
    const handler = async () => (error = await failureOf(deadlineFetch()(url)));
    const start = await grpcClient(await grpcServer(unary(60_000, handler)));
    const call = start({}, () => {});
    await until(() => callee);

    call.cancel();

    await until(() => error && callee!.closed);
    expect(isCallerGone(error)).toBe(true);
  });

  test('outlives clients that cut short a call which nobody awaits', async () => {
    let calls = 0;
    const url = await serve(() => calls++);
    const program = runProgram(path.join(__dirname, 'programs/careless-grpc.ts'), [url]);
    const start = await grpcClient(await program.firstLine());

    const cancelled = start({}, () => {});
    await until(() => calls);
    cancelled.cancel();
    const ask = () => failureOf(promisify(start)({ deadline: Date.now() + 200 }));

    expect((await ask()).code).toBe(grpc.status.DEADLINE_EXCEEDED);
    expect((await ask()).code).toBe(grpc.status.DEADLINE_EXCEEDED);
    expect(program.stderr).toContain('nobody caught');
  });

  test('answers DEADLINE_EXCEEDED at its own limit, and other errors as they are', async () => {
    const slow = await clientOf(50, never);
    const missing = await clientOf(5000, () => Promise.reject({ code: grpc.status.NOT_FOUND }));

    expect((await failureOf(slow({}))).code).toBe(grpc.status.DEADLINE_EXCEEDED);
    expect((await failureOf(missing({}))).code).toBe(grpc.status.NOT_FOUND);
  });
});
