// Work that outlives its response or its client, and a GET that turns out to write.

import { once } from 'node:events';
import http2 from 'node:http2';
import axios from 'axios';
import { deadlineInterceptor } from '../../../axios/src';
import { deadlineFetch } from '../../../fetch/src';
import { currentDeadline, isCallerGone, isDeadlineExceeded } from '../../src';
import { backend, client, plainPost } from '../support/backend';
import { LONG_MS, runOut, setLimit } from '../support/frameworks';
import { afterTest, failureOf, recordEvents, serve, sleep, until } from '../support/servers';
import { skippableClock } from '../support/skippable-clock';
import { begin, visit } from '../support/visitors';
import { inRequest } from '../support/work';
import { HOSTS, setStatus, SIDES } from './pending-writes/programs';

const UNTRUSTED = { headers: { 'X-Forwarded-For': '203.0.113.9' } };

/** A callee whose responses the test sends. */
async function startManualCallee() {
  const responses: any[] = [];
  return { responses, url: await serve((_req, res) => responses.push(res)) };
}

/** Advances the clock, and lets the timers that are then due fire. */
function createTimeSkipper() {
  const skip = skippableClock();
  return (ms: number) => (skip(ms), sleep(15));
}

const getOutcome = (work: Promise<any>) =>
  work.then(
    () => 'done',
    (error) => error,
  );

describe.each(HOSTS)('on $name', ({ start }) => {
  describe.each(SIDES)('$side', ({ isControl, options }) => {
    test.each(['passes its deadline', 'loses its client'])(
      'a GET that has posted for a token, and %s, creates the account',
      async (event) => {
        const skipTime = createTimeSkipper();
        const { url, paths } = await backend();
        const origin = await start({
          options,
          async handler(exchange) {
            await client.post(`${url}/token`);
            if (event === 'loses its client') {
              request.req.destroy();
              await once(exchange.res, 'close').then(() => skipTime(2000));
            } else if (!isControl) await runOut(exchange);
            await client.post(`${url}/account`);
            return 'welcome';
          },
        });
        const request = begin(origin);
        await until(() => paths().length === 2);
        expect(paths()).toEqual(['/token', '/account']);
      },
    );

    test('a call that a 202 leaves running outlives the grace period', async () => {
      const skipTime = createTimeSkipper();
      const { url, responses } = await startManualCallee();
      let outcome;
      const origin = await start({
        options: options && { limitMs: 10_000 },
        async handler(exchange) {
          outcome = getOutcome(client.post(url));
          await until(() => responses.length);
          return (setStatus(exchange, 202), 'accepted');
        },
      });
      expect((await visit(origin, { method: 'POST' })).status).toBe(202);
      await skipTime(25_000);
      responses[0].end();
      expect(await outcome).toBe('done');
    });

    test.each<[string, (url: string) => Promise<AsyncIterable<unknown>>]>([
      ['axios', async (url) => (await client.get(url, { responseType: 'stream' })).data],
      ['fetch', async (url) => (await deadlineFetch()(url)).body as any],
    ])('an upstream stream that a 200 leaves open stays open, on %s', async (_name, openStream) => {
      const skipTime = createTimeSkipper();
      let upstream, chunks;
      const url = await serve((_req, res) => (upstream = res).flushHeaders());
      const origin = await start({
        options,
        async handler() {
          chunks = Array.fromAsync(await openStream(url));
          return 'subscribed';
        },
      });
      expect((await visit(origin)).status).toBe(200);
      await skipTime(10 * LONG_MS);
      upstream.end('update');
      expect(String(Buffer.concat(await chunks))).toBe('update');
    });

    test("an untrusted client's disconnect does not fail a memoised initialisation", async () => {
      const skipTime = createTimeSkipper();
      const { url, responses } = await startManualCallee();
      let initialisation, response;
      const origin = await start({
        options,
        async handler({ res }) {
          response ??= res;
          return (await (initialisation ??= client.get(url))).data;
        },
      });
      const first = begin(origin, UNTRUSTED);
      await until(() => responses.length);
      first.req.destroy();
      await until(() => response.closed).then(() => skipTime(1600));
      responses[0].end('ready');
      expect(await visit(origin, UNTRUSTED)).toMatchObject({ status: 200, text: 'ready' });
    });
  });

  test("an untrusted client's disconnect aborts the signal at once, and calls at the deadline", async () => {
    const skipTime = createTimeSkipper();
    const { url, responses } = await startManualCallee();
    let signal, error;
    const origin = await start({
      async handler() {
        ({ signal } = currentDeadline()!);
        error = await failureOf(client.get(url));
      },
    });
    const { req } = begin(origin, UNTRUSTED);
    await until(() => responses.length);
    req.destroy();
    await until(() => signal.aborted).then(() => skipTime(LONG_MS / 2));
    expect([isCallerGone(signal.reason), error]).toEqual([true, undefined]);
    await skipTime(LONG_MS / 2);
    await until(() => error && responses[0].closed);
    expect(isCallerGone(error)).toBe(true);
  });
});

describe('a call that a successful response leaves running', () => {
  test.each([
    { kind: 'default', config: {}, limitMs: 30_000 },
    { kind: 'call', config: { deadline: { timeoutMs: 100_000 } }, limitMs: 100_000 },
  ])('ends at its $kind timeout', async ({ kind, config, limitMs }) => {
    const skipTime = createTimeSkipper();
    const { url, responses } = await startManualCallee();
    let error;
    await inRequest(
      async () => {
        void failureOf(client.get(url, config)).then((failure) => (error = failure));
        await until(() => responses.length);
      },
      { limitMs: 10_000, graceMs: 0 },
    );
    await skipTime(limitMs - 8000);
    expect(error).toBeUndefined();
    await skipTime(8000);
    await until(() => error);
    expect(error.cause).toMatchObject({ limit: kind, limitMs });
  });

  test('is retried after the deadline, with no deadline header', async () => {
    const skipTime = createTimeSkipper();
    const { url, responses } = await startManualCallee();
    let outcome;
    await inRequest(
      async () => {
        outcome = getOutcome(client.get(url));
        await until(() => responses.length);
      },
      { limitMs: 10_000, graceMs: 0 },
    );
    await skipTime(15_000);
    responses[0].writeHead(503).end();
    await until(() => responses.length === 2);
    responses[1].end();
    expect([await outcome, responses[1].req.headers['x-timeout-ms']]).toEqual(['done', undefined]);
  });
});

describe('a GET', () => {
  /** Does `first` in time, and reports how the request's write is classified at its deadline. */
  async function classifyAfter(first: () => Promise<unknown>, options = {}) {
    const events = recordEvents();
    await inRequest((exchange) => first().then(() => runOut(exchange)), options);
    return events.find(({ type }) => type === 'request.expired').write;
  }

  async function postOverHttp2(status: number) {
    const origin = await serve(http2.createServer((_req, res) => res.writeHead(status).end('ok')));
    const session = http2.connect(origin);
    afterTest(() => session.destroy());
    return session.request({ ':method': 'POST' }).end().toArray();
  }

  const serveStatus = (status: number) => serve((_req, res) => res.writeHead(status).end('ok'));

  describe.each<[string, (status: number) => Promise<unknown>]>([
    ['axios', async (status) => client.post(await serveStatus(status)).catch(() => {})],
    ['node:http', async (status) => plainPost(await serveStatus(status))],
    [
      'fetch',
      async (status) => (await fetch(await serveStatus(status), { method: 'POST' })).text(),
    ],
    ['node:http2', postOverHttp2],
  ])('that has sent a POST with %s', (_name, post) => {
    test('is a write request once that has succeeded', async () => {
      expect(await classifyAfter(() => post(200), { assumeWrites: false })).toBe('seen');
    });

    test.each([401, 500])('is not if that has failed with %d', async (status) => {
      expect(await classifyAfter(() => post(status))).toBeUndefined();
    });
  });

  test('stays a read after a GET, or a POST that has graceMs: 0', async () => {
    const url = await serveStatus(200);
    const search = axios.create({ proxy: false });
    search.interceptors.request.use(deadlineInterceptor({ graceMs: 0 }));
    expect(await classifyAfter(() => client.get(url).then(() => search.post(url)))).toBeUndefined();
  });

  test.each(['has no response', 'is still streaming'])(
    'has its first POST aborted at the deadline, if that %s',
    async (state) => {
      const { url, responses } = await startManualCallee();
      const error = await inRequest(async (exchange) => {
        const response = deadlineFetch()(url, { method: 'POST' });
        await until(() => responses.length);
        if (state === 'is still streaming') await (responses[0].write('token'), response);
        setLimit(exchange, 1);
        return failureOf(response.then((streaming) => streaming.text()));
      });
      await until(() => responses[0].closed);
      expect(isDeadlineExceeded(error)).toBe(true);
    },
  );
});
