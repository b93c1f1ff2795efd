// For any combination of middleware, a handler with a pending write observes the same sequence of
// values and events with a timeout as it does without timebound.

import { once } from 'node:events';
import { finished, Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setImmediate as waitForImmediate } from 'node:timers/promises';
import fastifyCompress from '@fastify/compress';
import fastifyCookie from '@fastify/cookie';
import fastifySession from '@fastify/session';
import compression from 'compression';
import expressSession from 'express-session';
import fc from 'fast-check';
import koaCompress from 'koa-compress';
import { createSession as koaSession } from 'koa-session';
import morgan from 'morgan';
import onFinished from 'on-finished';
import onHeaders from 'on-headers';
import { markWrite } from '../../../src';
import { runOut } from '../../support/frameworks';
import { until } from '../../support/servers';
import {
  type Exchange,
  HOSTS,
  HTTP2_HOSTS,
  type Middleware,
  sendPost,
  setStatus,
} from './programs';

type Log = (name: string, exchange: Exchange, value?: unknown) => void;

const forConnect = (middleware) => ({ express: middleware, http: middleware });
const listenFor =
  (target: 'req' | 'res', event: string) =>
  (log: Log): Middleware =>
  (exchange) =>
    void exchange[target].on(event, () => log(`${target} ${event}`, exchange));

const MIDDLEWARE: Record<string, (log: Log, isHttp2: boolean) => Middleware> = {
  finishListener: listenFor('res', 'finish'),
  closeListener: listenFor('res', 'close'),
  requestCloseListener: listenFor('req', 'close'),
  abortedListener: listenFor('req', 'aborted'),
  signalListener: (log) => (exchange) =>
    exchange.req.signal?.addEventListener('abort', () => log('abort', exchange)),
  streamFinished: (log) => (exchange) =>
    void finished(exchange.res, (error) => log('finished', exchange, error?.code)),
  onFinished: (log) => (exchange) =>
    void onFinished(exchange.res, (error) => log('onFinished', exchange, error?.code)),
  onHeaders: (log) => (exchange) => onHeaders(exchange.res, () => log('onHeaders', exchange)),
  endWrapper: (log) => (exchange) => {
    const { res } = exchange;
    const { end } = res;
    res.end = (...args) => {
      log('before end', exchange);
      end.apply(res, args);
      log('after end', exchange);
      return res;
    };
  },
  accessLog: (log) => (exchange) => {
    const stream = { write: (line: string) => log('morgan', exchange, line) };
    morgan(':remote-addr :status :res[x-order]', { stream })(exchange.req, exchange.res, () => {});
  },
  statusCheck: (log) => ({
    koa: () => (ctx, next) =>
      next().finally(() => log('unwound', ctx, [ctx.status, ctx.writable, ctx.headerSent])),
    fastify(app) {
      for (const hook of ['onError', 'onSend', 'onResponse']) {
        app.addHook(hook, async ({ raw: req }, { raw: res, statusCode, sent }) =>
          log(hook, { req, res }, [statusCode, sent]),
        );
      }
    },
  }),
  compression: () => ({
    ...forConnect(compression({ threshold: 0, filter: () => true })),
    koa: () => koaCompress({ threshold: 0, filter: () => true }),
    fastify: (app) => app.register(fastifyCompress, { threshold: 0 }),
  }),
  session(log, isHttp2) {
    const save = (session) => log('session saved', { req: {}, res: {} }, session.orderId);
    const set = (_id, session, done) => (save(session), setImmediate(done));
    const store = Object.assign(new expressSession.MemoryStore(), { set });
    const options = { secret: 's'.repeat(32), resave: false, saveUninitialized: false, store };
    const koaStore = { get() {}, destroy() {}, set: async (_key, session) => save(session) };
    return {
      // express-session does not support HTTP/2.
      ...(!isHttp2 && forConnect(expressSession(options))),
      koa: (app) => koaSession({ store: koaStore as any }, app),
      fastify: (app) =>
        app.register(fastifyCookie).register(fastifySession, {
          ...options,
          cookie: { secure: false },
          store: Object.assign(new fastifySession.MemoryStore(), { set }),
        }),
    };
  },
};

const STEPS: Record<string, (exchange: Exchange, log: Log) => unknown> = {
  setCreated: (exchange) => setStatus(exchange, 201),
  setConflict: (exchange) => setStatus(exchange, 409),
  setHeader: ({ ctx, reply, res }) =>
    void (ctx
      ? ctx.set('X-Order', '7')
      : (reply?.header('X-Order', '7') ?? res.setHeader('X-Order', '7'))),
  changeSession: ({ req, ctx, request }) =>
    void Object.assign((ctx ?? request ?? req).session ?? {}, { orderId: 7 }),
  readBody: async (exchange, log) =>
    exchange.req.readable && log('body', exchange, (await exchange.req.toArray()).join('')),
  readSocket: (exchange, log) => {
    const { remoteAddress, destroyed, writable } = exchange.req.socket;
    log('socket', exchange, [remoteAddress, destroyed, writable, exchange.res.socket.writable]);
  },
  listenForClose: (exchange, log) =>
    void exchange.res.on('close', () => log('own close', exchange)),
};

const createRows = () => Readable.from(Array(4).fill('x'.repeat(70_000)));

const ENDINGS: Record<string, (exchange: Exchange, log: Log) => unknown> = {
  text: () => 'done',
  stream: createRows,
  error: () => Promise.reject(new Error('The handler failed')),
  rawEnd: ({ res }) => void res.writeHead(202, { 'X-Order': '8' }).end('done'),
  async rawPipeline(exchange, log) {
    exchange.reply?.hijack();
    await pipeline(createRows(), exchange.res);
    log('piped', exchange);
  },
};

const chooseNames = (table: object) =>
  fc.shuffledSubarray(Object.keys(table), { maxLength: Object.keys(table).length });

const SCENARIOS = fc.record({
  middleware: chooseNames(MIDDLEWARE),
  outerCount: fc.nat(4),
  steps: chooseNames(STEPS),
  stepsBeforeTimeout: fc.nat(3),
  ending: fc.constantFrom(...Object.keys(ENDINGS)),
});

const CASES = [
  ...HOSTS.map((host) => ({ ...host, protocol: 'HTTP/1.1' })),
  ...HTTP2_HOSTS.map((host) => ({ ...host, protocol: 'HTTP/2' })),
];

test.each(CASES)('a timeout is invisible on $name over $protocol', async ({ start, protocol }) => {
  const isHttp2 = protocol === 'HTTP/2';

  async function observe(scenario, hasTimeout: boolean) {
    const observations: unknown[] = [];
    const log: Log = (name, { req, res }, value) => {
      const { statusCode, headersSent, writableEnded } = res;
      const header = res.getHeader?.('X-Order');
      observations.push([name, value, statusCode, headersSent, writableEnded, header, req.aborted]);
    };
    const middleware = scenario.middleware.map((name) => MIDDLEWARE[name](log, isHttp2));
    const hasResponse = Promise.withResolvers();
    let isDone = false;

    async function handler(exchange: Exchange) {
      const { req, res } = exchange;
      const runSteps = async (names: string[]) => {
        for (const name of names) log(name, exchange, void (await STEPS[name](exchange, log)));
      };
      const closed = once(res, 'close');
      const { socket } = req;
      await until(() => (isHttp2 ? req.stream.state.remoteClose : req.complete));
      await runSteps(scenario.steps.slice(0, scenario.stepsBeforeTimeout));
      if (hasTimeout) {
        markWrite();
        await Promise.all([runOut(exchange), hasResponse.promise]);
        if (!isHttp2) await until(() => socket.closed);
      }
      await waitForImmediate();
      log('resumed', exchange);
      await runSteps(scenario.steps.slice(scenario.stepsBeforeTimeout));
      void closed.then(() => (isDone = true));
      return ENDINGS[scenario.ending](exchange, log);
    }

    const origin = await start({
      outer: [
        ({ res }) => void res.setMaxListeners(Infinity),
        ...middleware.slice(0, scenario.outerCount),
      ],
      inner: middleware.slice(scenario.outerCount),
      handler,
      options: hasTimeout && {},
      isHttp2,
    });
    const headers = { 'accept-encoding': 'gzip', 'content-type': 'text/plain' };
    const status = await sendPost(origin, { isHttp2, body: 'order', headers });
    hasResponse.resolve();
    await until(() => isDone);
    for (let turn = 0; turn < 3; turn++) await waitForImmediate();
    expect(status === 504).toBe(hasTimeout);
    return observations;
  }

  const property = fc.asyncProperty(SCENARIOS, async (scenario) => {
    const expected = await observe(scenario, false);
    expect(await observe(scenario, true)).toEqual(expected);
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
});
