import { context, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { RPCType, setRPCMetadata } from '@opentelemetry/core';
import {
  InMemorySpanExporter,
  SimpleSpanProcessor,
  TracerProvider,
} from '@opentelemetry/sdk-trace';
import Koa from 'koa';
import { retry, RetryBudget } from '../../core/src';
import { afterTest, failureOf, never, serve, until } from '../../core/test/support/servers';
import { deadlineFetch } from '../../fetch/src';
import { deadline } from '../../koa/src';
import { instrument } from '../src';
import { service, within } from './support';

const exporter = new InMemorySpanExporter();
const provider = new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] });
const tracer = provider.getTracer('test');

beforeAll(() => {
  trace.setGlobalTracerProvider(provider);
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
});
afterAll(() => provider.shutdown());
beforeEach(() => {
  exporter.reset();
  afterTest(instrument());
});

/** A span for each request, named by its URL and kept as the HTTP instrumentation keeps it. */
function serverSpan(req: any, res: any, next: () => void) {
  const span = tracer.startSpan(req.url, { root: true });
  res.on('close', () => span.end());
  const active = trace.setSpan(context.active(), span);
  context.with(setRPCMetadata(active, { type: RPCType.HTTP, span }), next);
}

/** The events of the span `name`, once it has ended. */
async function eventsOf(name: string) {
  const find = () => exporter.getFinishedSpans().find((span) => span.name === name);
  await until(find);
  return find()!.events.map((event) => ({ name: event.name, ...event.attributes }));
}

const SERVERS = {
  Express: () => service({ limitMs: 5000 }, (app) => app.use(never), serverSpan),
  Koa() {
    const app = new Koa().use(deadline({ limitMs: 5000 })).use(never);
    app.silent = true;
    const handle = app.callback();
    return serve((req, res) => serverSpan(req, res, () => handle(req, res)));
  },
};

test.each(Object.entries(SERVERS))(
  "%s: an expiry from the shared timer lands on its own request's span",
  async (_name, start) => {
    const origin = await start();
    const limits = Array.from({ length: 20 }, (_, i) => 300 - 3 * i);

    await Promise.all(limits.map((ms) => fetch(`${origin}/${ms}`, within(ms))));

    for (const ms of limits) {
      // On a busy machine they start far enough apart for the door to limit their route.
      const events = (await eventsOf(`/${ms}`)).filter(({ name }) => !name.includes('.door.'));
      expect(events).toMatchObject([
        { name: 'timebound.request.expired', 'timebound.limit_ms': ms },
      ]);
    }
  },
);

test("an expiry lands on the request's span when the middleware's own has ended", async () => {
  const middlewareSpan = (_req: any, _res: any, next: () => void) =>
    tracer.startActiveSpan('middleware', (span) => (next(), span.end()));
  const origin = await service(
    { limitMs: 200 },
    (app) => app.use(never),
    serverSpan,
    middlewareSpan,
  );

  await fetch(`${origin}/slow`);

  expect(await eventsOf('/slow')).toMatchObject([{ name: 'timebound.request.expired' }]);
});

test("a request's event holds its route and not its path", async () => {
  const origin = await service({ limitMs: 200 }, (app) => app.get('/users/:id', never), serverSpan);

  await fetch(`${origin}/users/7`);

  expect(await eventsOf('/users/7')).toEqual([
    {
      name: 'timebound.request.expired',
      'timebound.method': 'GET',
      'timebound.route': '/users/:id',
      'timebound.stage': 'running',
      'timebound.limit': 'local',
      'timebound.limit_ms': 200,
      'timebound.elapsed_ms': expect.any(Number),
      'timebound.enforced': true,
      'timebound.spent': expect.any(Array),
    },
  ]);
});

test("an expiry holds where the time went, and the callee's limit", async () => {
  const callee = await service({ limitMs: 100 }, (app) => app.use(never));
  const origin = await service(
    { limitMs: 500 },
    (app) => app.use(() => fetch(callee).then(never)),
    serverSpan,
  );

  await fetch(`${origin}/slow`);

  expect((await eventsOf('/slow')).at(-1)).toMatchObject({
    'timebound.spent': expect.arrayContaining([expect.stringMatching(`^${callee}: \\d+ ms$`)]),
    'timebound.callee_limit.service': callee,
    'timebound.callee_limit.limit': 'local',
    'timebound.callee_limit.limit_ms': 100,
  });
});

test('a hang-up lands on its span', async () => {
  const user = new AbortController();
  const origin = await service({ limitMs: 5000 }, (app) => app.use(() => user.abort()), serverSpan);

  await failureOf(fetch(`${origin}/left`, { signal: user.signal }));

  expect(await eventsOf('/left')).toMatchObject([{ name: 'timebound.request.disconnected' }]);
});

test("a call's retries and their end land once on the span that made the call", async () => {
  afterTest(instrument());
  const origin = await serve((_req, res) => void res.writeHead(503).end());
  const call = deadlineFetch({ attempts: 2, budget: new RetryBudget() });

  await tracer.startActiveSpan('job', (span) => call(`${origin}/?key=1`).finally(() => span.end()));

  const facts = {
    'timebound.service': origin,
    'timebound.method': 'GET',
    'timebound.attempt': 2,
    'timebound.status': 503,
    'timebound.elapsed_ms': expect.any(Number),
  };
  expect(await eventsOf('job')).toEqual([
    { name: 'timebound.retry.sent', ...facts, 'timebound.wait_ms': expect.any(Number) },
    { name: 'timebound.retry.refused', ...facts, 'timebound.reason': 'attempts' },
  ]);
});

test('hedges and expiries of concurrent calls land on their own spans', async () => {
  const names = ['a', 'b', 'c'];
  const options = { retryOn: () => false, hedgeAfterMs: 10, timeoutMs: 400 };

  await Promise.all(
    names.map((name) =>
      tracer.startActiveSpan(name, (span) =>
        failureOf(retry(never, { ...options, service: name })).then(() => span.end()),
      ),
    ),
  );

  for (const name of names) {
    expect(await eventsOf(name)).toMatchObject([
      { name: 'timebound.hedge.sent', 'timebound.service': name },
      { name: 'timebound.call.expired', 'timebound.service': name },
    ]);
  }
});
