import { once } from 'node:events';
import net from 'node:net';
import { PassThrough } from 'node:stream';
import { finished } from 'node:stream/promises';
import {
  createServer,
  type DeadlineOptions,
  isDeadlineExceeded,
  withDeadline,
  withoutDeadline,
} from '../../src';
import { backend, client, plainPost } from '../support/backend';
import {
  aborted,
  ADAPTERS,
  limited,
  LONG_MS,
  runOut,
  setLimit,
  type Visit,
  waitForTimeoutResponse,
} from '../support/frameworks';
import { block, failureOf, never, recordEvents, serve, sleep, until } from '../support/servers';
import { skippableClock } from '../support/skippable-clock';
import { begin, visit } from '../support/visitors';
import { callee } from './callee';

const POST = { method: 'POST' };

describe.each(ADAPTERS)('a write on $name', ({ app, family }) => {
  const start = (options: DeadlineOptions, handler: (visit: Visit) => unknown) =>
    serve(
      app()
        .deadline({ ...options, limitMs: LONG_MS })
        .handle(limited(options.limitMs, handler)),
    );

  describe('that is under way at the deadline', () => {
    test.each([
      ['axios', (url: string) => client.post(url)],
      ['node:http', plainPost],
      ['fetch', (url: string) => fetch(url, POST)],
    ])(
      'is seen through if %s sent it, while the 504 and the signal are prompt',
      async (_, post) => {
        const { url, seen, paths, outlasting } = await callee();
        let told, pathsAtReply;
        const origin = await start({ limitMs: LONG_MS }, async ({ deadline, req, res }) => {
          void waitForTimeoutResponse({ req, res }).then(() => (pathsAtReply = paths()));
          await post(outlasting({ req, res }));
          told = deadline.signal.aborted;
          return (await withDeadline(5000, () => client.post(`${url}/record`))).data;
        });
        expect((await visit(origin, POST)).status).toBe(504);
        await until(() => seen[1]?.outcome);
        expect([told, pathsAtReply.includes('/record')]).toEqual([true, false]);
        expect(seen.map(({ outcome }) => outcome)).toEqual(['done', 'done']);
      },
    );

    test.each<[string, (res: any) => unknown]>([
      ['for the end of its reply', (res) => finished(res.end('late'))],
      ["for its reply's 'finish'", (res) => once(res.end('late'), 'finish')],
      [
        "for 'drain'",
        async (res) => {
          for (let i = 0; i < 3; i++)
            if (!res.write('row')) await new Promise((go) => res.once('drain', go));
        },
      ],
    ])('goes on after it has waited %s', async (_name, wait) => {
      const { url, paths } = await backend();
      const origin = await start({ limitMs: LONG_MS }, async ({ req, res }) => {
        await plainPost(`${url}/charge`);
        await runOut({ req, res });
        await wait(res);
        await client.post(`${url}/record`);
      });
      await visit(origin, POST);
      await until(() => paths().includes('/record'));
    });

    test('goes on into the next handler', async () => {
      const { url, paths, outlasting } = await callee();
      const built = app().deadline({ limitMs: LONG_MS });
      built.use((visit) => plainPost(outlasting(visit)));
      await visit(await serve(built.handle(() => client.post(`${url}/record`))), POST);
      await until(() => paths().includes('/record'));
    });

    test('is seen through if a client that cannot be refused begins it late', async () => {
      const { url, paths } = await backend();
      const origin = await start({ limitMs: 30 }, async ({ deadline }) => {
        await aborted(deadline.signal);
        await plainPost(`${url}/charge`);
        await client.post(`${url}/record`);
      });
      await visit(origin, POST);
      await until(() => paths().includes('/record'));
    });

    test('is seen through in a second service, which holds its 504 back', async () => {
      const { url, paths } = await backend();
      let first;
      const payments = await start({ limitMs: LONG_MS }, async (second) => {
        const charged = await client.post(`${url}/charge`);
        setLimit(second, 1);
        await Promise.all([runOut(first), aborted(second.deadline.signal)]);
        return charged.data;
      });
      const origin = await start({ limitMs: LONG_MS }, async (visit) => {
        first = visit;
        await client.post(`${url}${(await client.post(payments)).data}d`);
      });
      expect((await visit(origin, POST)).status).toBe(504);
      await until(() => paths().includes('/charged'));
    });

    test.each([200, 0])('and hangs is aborted after a grace of %d ms', async (graceMs) => {
      const { seen, hanging } = await callee();
      const origin = await start({ limitMs: LONG_MS, graceMs }, (one) => client.post(hanging(one)));
      const sentAt = performance.now();
      await visit(origin, POST);
      await until(() => seen[0].outcome === 'cut');
      expect(performance.now() - sentAt).toBeGreaterThan(graceMs);
    });
  });

  test.each([
    ['has written nothing', 'POST', 'GET'],
    ['is a read', 'GET', 'GET'],
  ])('is short-circuited at expiry if the request %s', async (_name, method, first) => {
    const { url, paths, outlasting } = await callee();
    let refusal;
    const origin = await start({ limitMs: LONG_MS }, async (visit) => {
      await fetch(outlasting(visit, '/first'), { method: first });
      refusal = await failureOf(client.post(`${url}/second`));
    });
    await visit(origin, { method });
    await until(() => refusal);
    expect([isDeadlineExceeded(refusal), paths()]).toEqual([true, ['/first']]);
  });

  test('of a GET continues if a client that cannot be aborted completes it late', async () => {
    const { url, paths, outlasting } = await callee();
    const origin = await start({ limitMs: LONG_MS }, async (visit) => {
      await fetch(outlasting(visit, '/token'), POST);
      await client.post(`${url}/account`);
    });
    expect((await visit(origin)).status).toBe(504);
    await until(() => paths().includes('/account'));
  });

  describe('whose caller will wait longer', () => {
    const waiting = (graceMs: number, more = {}) => ({
      method: 'POST',
      headers: { 'X-Timeout-Ms': 30_000, 'X-Timeout-Grace-Ms': graceMs, ...more },
    });
    const slow = ({ deadline }: Visit) => aborted(deadline.signal).then(() => 'true');

    test('gives its real outcome, having been told on time', async () => {
      const events = recordEvents();
      const reply = await visit(`${await start({ limitMs: 20 }, slow)}/own`, waiting(5000));
      expect(reply).toMatchObject({ status: 200, text: 'true' });
      const own = () => events.filter(({ path }) => path === '/own');
      await until(() => own().length === 2);
      expect(own().map(({ type }) => type)).toEqual(['request.expired', 'request.overran']);
    });

    test.each([
      ["the caller's grace", 100, LONG_MS],
      ['its own grace', LONG_MS, 100],
    ])('gets its 504 at the end of %s', async (_name, callersMs, graceMs) => {
      // As a later step of its caller's, it starts however little time it finds.
      const step = waiting(callersMs, { 'X-Timeout-Ms': 50, 'X-Write-Under-Way': 1 });
      const reply = await visit(await start({ limitMs: LONG_MS, graceMs }, never), step);
      expect([reply.status, reply.ms > 145]).toEqual([504, true]);
    });

    test('gives its real outcome past its own limit, to a caller that is in its grace', async () => {
      const inGrace = waiting(0, { 'X-Timeout-Ms': 9000, 'X-Write-Under-Way': 1 });
      expect((await visit(await start({ limitMs: 50 }, slow), inGrace)).status).toBe(200);
    });

    test('gets its 504 on time as a read, or from a caller that is not trusted', async () => {
      const read = { ...waiting(5000), method: 'GET' };
      expect((await visit(await start({ limitMs: 20 }, slow), read)).status).toBe(504);
      const wary = await start({ limitMs: 50, trustHeader: false }, slow);
      expect((await visit(wary, waiting(5000))).status).toBe(504);
    });

    test("is run and seen through with no time left, if it is a later step of its caller's", async () => {
      const { url } = await backend();
      const origin = await start(
        { limitMs: LONG_MS },
        async () => (await client.get(`${url}/a`)).data,
      );
      const step = waiting(5000, { 'X-Timeout-Ms': 0, 'X-Write-Under-Way': 1 });
      expect(await visit(origin, step)).toMatchObject({ status: 200, text: '/a' });
      expect((await visit(origin, waiting(5000, { 'X-Timeout-Ms': 0 }))).status).toBe(504);
    });
  });

  describe('from outside', () => {
    test('cannot be timed with a header', async () => {
      const events = recordEvents();
      jest.spyOn(process, 'emitWarning').mockImplementationOnce(() => {});
      const origin = await start({ limitMs: LONG_MS }, () => sleep(60).then(() => 'done'));
      const headers = { 'X-Timeout-Ms': 10, 'X-Forwarded-For': '203.0.113.9' };
      expect((await visit(origin, { ...POST, headers })).text).toBe('done');
      expect(events).toContainEqual(
        expect.objectContaining({ type: 'header.untrusted', header: 'x-timeout-ms' }),
      );
    });

    test('cannot be timed with a slow body', async () => {
      const { url, paths } = await backend();
      let started;
      const origin = await start({ limitMs: LONG_MS, trustHeader: false }, async ({ req, res }) => {
        started = true;
        await req.toArray();
        setLimit({ req, res }, 5000);
        await waitForTimeoutResponse({ req, res });
        await client.post(`${url}/order`);
      });
      const { req, reply } = begin(origin, POST);
      req.write('a');
      await until(() => started);
      skippableClock()(5000);
      req.end('b');
      expect((await reply).status).toBe(504);
      await until(() => paths().includes('/order'));
    });
  });

  test('that arrived whole is run, though its caller closed while it was queued', async () => {
    const stored: string[] = [];
    const built = app().deadline({ limitMs: LONG_MS });
    const listener = built.handle(async ({ req }) => {
      // As body parsers do.
      if (!req.socket.readable) return 'skipped';
      const body = req.toArray();
      block(1);
      return `${stored.push((await body).join(''))}`;
    });
    const origin = await serve(listener);
    await visit(origin, POST);
    for (let i = 0; i < 100; i++) {
      const socket = net.connect(Number(new URL(origin).port), '127.0.0.1');
      const beacon = 'POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi';
      socket.write(beacon, () => socket.destroy());
    }
    await until(() => stored.length === 101);
    expect(new Set(stored)).toEqual(new Set(['', 'hi']));
  });

  test('that follows a stream is sent after the client has left', async () => {
    const { url, seen } = await backend();
    const origin = await start({ limitMs: LONG_MS }, async ({ res, deadline }) => {
      res.write('token');
      await aborted(deadline.signal);
      await client.post(`${url}/usage?ms=20`);
    });
    const { req } = begin(origin, POST);
    req.on('response', () => req.destroy()).end();
    await until(() => seen[0]?.outcome);
    expect(seen[0].outcome).toBe('done');
  });

  describe("holds createServer's close()", () => {
    async function closing(options: DeadlineOptions, handler: (visit: Visit) => unknown) {
      const server = createServer(
        app()
          .deadline({ ...options, limitMs: LONG_MS })
          .handle(limited(options.limitMs, handler)),
      );
      const origin = await serve(server);
      return { origin, close: () => new Promise((resolve) => server.close(resolve)) };
    }

    test.each(['504', 'hang-up'])('until its handler has ended, after a %s', async (after) => {
      let started, finished;
      const { origin, close } = await closing({ limitMs: after === '504' ? 30 : LONG_MS }, () => {
        started = true;
        return withoutDeadline(() => sleep(150).then(() => `${(finished = true)}`));
      });
      const { req, reply } = begin(origin, POST);
      req.end();
      await (after === '504' ? reply : until(() => started));
      req.destroy();
      await close();
      expect(finished).toBe(true);
    });

    test('until the stopped handler of a read has returned', async () => {
      let finished;
      const options = { limitMs: LONG_MS, cancelOnDisconnect: true };
      const { origin, close } = await closing(options, ({ req }) => {
        req.socket.destroy();
        return sleep(150).then(() => `${(finished = true)}`);
      });
      await failureOf(visit(origin));
      await close();
      expect(finished).toBe(true);
    });

    test.each([true, false])(
      'no longer than a second for a stream whose client has left (trusted: %s)',
      async (trustHeader) => {
        const { origin, close } = await closing(
          { limitMs: 2 * LONG_MS, graceMs: 60_000, trustHeader },
          ({ res }) => void res.write('a'),
        );
        const { req } = begin(origin);
        await once(req.end(), 'response');
        req.destroy();
        await expect(close()).resolves.toBeUndefined();
      },
    );

    test('no longer than the grace', async () => {
      const { origin, close } = await closing({ limitMs: 30, graceMs: 100 }, never);
      await visit(origin, POST);
      await expect(close()).resolves.toBeUndefined();
    });
  });

  if (family === 'koa') {
    test('keeps outer middleware from unwinding until it is through', async () => {
      const { outlasting } = await callee();
      const built = app();
      let outcome;
      built.native.use((_ctx, next) =>
        next().then(
          () => (outcome = 'commit'),
          () => (outcome = 'rollback'),
        ),
      );
      built.deadline({ limitMs: LONG_MS });
      const body = (visit) => plainPost(outlasting(visit)).then(() => new PassThrough());
      await visit(await serve(built.handle(body)), POST);
      await until(() => outcome);
      expect([outcome, built.errors]).toEqual(['commit', []]);
    });
  }
});
