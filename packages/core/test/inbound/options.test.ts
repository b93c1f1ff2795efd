import supertest from 'supertest';
import { deadlineHeaders, type DeadlineOptions } from '../../src';
import { client } from '../support/backend';
import { ADAPTERS, limited, LONG_MS, setLimit } from '../support/frameworks';
import { never, recordEvents, serve, sleep, until } from '../support/servers';
import { skippableClock } from '../support/skippable-clock';
import { steadyClock } from '../support/steady-clock';
import { begin, visit } from '../support/visitors';

describe.each(ADAPTERS)('deadline() on $name', ({ app }) => {
  /** The seconds that a handler has, up to the next five, under each of `mounts` in turn. */
  async function secondsLeft(headers: object, ...mounts: Partial<DeadlineOptions>[]) {
    const built = app();
    for (const options of mounts) built.deadline({ limitMs: 60_000, ...options });
    const listener = built.handle(
      ({ deadline }) => `${Math.ceil(deadline.remainingMs() / 5000) * 5}`,
    );
    const reply = await supertest(await serve(listener))
      .get('/')
      .set(headers as Record<string, string>);
    return reply.status === 200 ? Number(reply.text) : `status ${reply.status}`;
  }

  async function timeOut(options: Partial<DeadlineOptions>, headers = {}) {
    const built = app().deadline({ ...options, limitMs: LONG_MS });
    return visit(await serve(built.handle(limited(options.limitMs ?? 30, never))), { headers });
  }

  describe("the caller's header", () => {
    test.each([
      ['5000', 5],
      ['5000.7', 5],
      ['05000', 5],
      ['90000', 60],
      ['9000, 5000', 5],
      [['9000', '5000'], 5],
      ['9'.repeat(400), 60],
      ['2147483648', 60],
      ['0', 'status 504'],
      ['0.4', 'status 504'],
    ])('%#: a valid value gives the smaller limit', async (value, expected) => {
      const events = recordEvents();
      expect(await secondsLeft({ 'X-Timeout-Ms': value }, {})).toBe(expected);
      expect(events.filter(({ type }) => type === 'header.invalid')).toEqual([]);
    });

    test.each(['-1', '', '1e3', '0x10', '5s', 'NaN', 'Infinity', ',', 'é'.repeat(500)])(
      '%#: junk is reported and leaves the local limit',
      async (value) => {
        const events = recordEvents();
        expect(await secondsLeft({ 'X-Timeout-Ms': value }, {})).toBe(60);
        expect(events).toMatchObject([
          { type: 'header.invalid', header: 'x-timeout-ms', value: value.slice(0, 64) },
        ]);
      },
    );

    test('may have other names, of which the smallest counts', async () => {
      const headers = { 'grpc-timeout': '10S', 'connect-timeout-ms': '20000', 'X-Timeout-Ms': '1' };
      const header = ['Grpc-Timeout', 'connect-timeout-ms'];
      expect(await secondsLeft(headers, { header })).toBe(10);
    });

    test('is the only limit under limitMs: Infinity', async () => {
      expect(await secondsLeft({}, { limitMs: Infinity })).toBe(Infinity);
      expect(await secondsLeft({ 'X-Timeout-Ms': '90000' }, { limitMs: Infinity })).toBe(90);
    });
  });

  describe('trustHeader', () => {
    const headers = { 'X-Timeout-Ms': '5000', 'X-Inside': 'yes' };

    test('decides whether the header is read', async () => {
      const trustHeader = (req) => req.headers['x-inside'] === 'yes';
      expect(await secondsLeft(headers, { trustHeader: false })).toBe(60);
      expect(await secondsLeft(headers, { trustHeader })).toBe(5);
      expect(await secondsLeft({ ...headers, 'X-Inside': 'no' }, { trustHeader })).toBe(60);
    });

    test.each([
      ['throws', () => JSON.parse('{')],
      ['is async', async () => true],
    ])('counts as false, with a warning, if it %s', async (_name, fault) => {
      const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
      expect(await secondsLeft(headers, { trustHeader: () => fault() })).toBe(60);
      expect(warn).toHaveBeenCalledTimes(1);
      warn.mockRestore();
    });

    test('false keeps the limit out of the 504', async () => {
      expect((await timeOut({ trustHeader: false })).text).not.toContain('30');
    });
  });

  describe('markers', () => {
    async function exhausted(status: number, options = {}) {
      const built = app().deadline({ limitMs: 5000, ...options });
      const failing = await serve((_req, res) =>
        res.writeHead(503, { 'X-Retry-Exhausted': 1 }).end(),
      );
      const listener = built.handle(async ({ res }) => {
        await client.get(failing).catch(() => {});
        res.statusCode = status;
        return 'failed';
      });
      return (await visit(await serve(listener))).headers['x-retry-exhausted'];
    }

    test('X-Retry-Exhausted is set on a 5xx to a trusted caller', async () => {
      expect(await exhausted(502)).toBe('1');
      expect(await exhausted(502, { enforce: false })).toBe('1');
      expect(await exhausted(200)).toBeUndefined();
      expect(await exhausted(502, { trustHeader: false })).toBeUndefined();
    });

    test("X-Deadline-Expired is set only when the caller's time ran out", async () => {
      // A request that ran out of time while it waited for a busy loop would be shed, with no marker.
      steadyClock();
      const byCaller = await timeOut({ limitMs: 5000 }, { 'X-Timeout-Ms': '100' });
      expect(byCaller.headers['x-deadline-expired']).toBe('1');
      const { headers } = await timeOut({}, { 'X-Timeout-Ms': '5000' });
      expect(headers['x-deadline-expired']).toBeUndefined();
      expect(headers['x-retry-exhausted']).toBeUndefined();
    });

    test.each([
      [true, '2'],
      [false, undefined],
    ])('with trustHeader: %s, X-Retry-Attempt is passed on as %s', async (trustHeader, passed) => {
      const built = app().deadline({ limitMs: 5000, trustHeader });
      const origin = await serve(built.handle(() => deadlineHeaders()));
      const { text } = await visit(origin, { headers: { 'X-Retry-Attempt': '2' } });
      expect(JSON.parse(text)['X-Retry-Attempt']).toBe(passed);
    });
  });

  describe('onTimeout', () => {
    test('shapes the reply, but not its framing', async () => {
      const reply = await timeOut({
        onTimeout: (req, error) => ({
          status: 503,
          headers: { 'Retry-After': 2, 'Content-Length': 1, Connection: 'keep-alive' },
          body: { url: req.url, limitMs: error.limitMs, word: 'später' },
        }),
      });
      expect(reply).toMatchObject({
        status: 503,
        headers: { 'retry-after': '2', 'content-type': 'application/json', connection: 'close' },
      });
      expect(JSON.parse(reply.text)).toEqual({ url: '/', limitMs: 30, word: 'später' });
    });

    test.each([
      [{ body: 'spät' }, 504, 'text/plain; charset=utf-8', 'spät'],
      [{ body: Buffer.from('raw') }, 504, 'application/octet-stream', 'raw'],
      [{ status: 503 }, 503, 'application/problem+json', '"status":503'],
      [undefined, 504, 'application/problem+json', '"status":504'],
    ])('completes %j', async (given, status, type, text) => {
      const reply = await timeOut({ onTimeout: () => given });
      expect(reply).toMatchObject({ status, headers: { 'content-type': type } });
      expect(reply.text).toContain(text);
    });

    test.each<[string, () => any]>([
      ['throws', () => JSON.parse('{')],
      ['rejects', () => Promise.reject(new Error('late'))],
      ['gives a bad status', () => ({ status: 42 })],
      ['gives a bad header', () => ({ headers: { 'X-Why': 'a\r\nb' } })],
      ['gives a body that is not JSON', () => ({ body: 1n })],
    ])('is replaced by the default if it %s', async (_name, fault) => {
      const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
      const reply = await timeOut({ onTimeout: () => fault() });
      expect(JSON.parse(reply.text).status).toBe(504);
      expect(warn).toHaveBeenCalledTimes(1);
      warn.mockRestore();
    });

    test('that answers by itself is let be', async () => {
      let response;
      const onTimeout = () => void response.writeHead(503).end('mine');
      const built = app().deadline({ limitMs: LONG_MS, onTimeout });
      const origin = await serve(
        built.handle(limited(1, ({ res }) => ((response = res), never()))),
      );
      expect(await visit(origin)).toMatchObject({ status: 503, text: 'mine' });
    });
  });

  describe('requestStartHeader', () => {
    const options = { requestStartHeader: 'X-Request-Start' };
    const after = (stamp: string) => secondsLeft({ 'X-Request-Start': stamp }, options);

    test('charges the time spent upstream', async () => {
      expect(await after(`t=${((Date.now() - 10_010) / 1000).toFixed(3)}`)).toBe(50);
      expect(await after(`${Date.now() - 20_010}`)).toBe(40);
      const stale = { 'X-Request-Start': `${Date.now() - 2000}`, 'X-Timeout-Ms': '1000' };
      expect(await secondsLeft(stale, options)).toBe('status 504');
    });

    test('counts the time since the first deadline() once, if a later one names it', async () => {
      const skip = skippableClock();
      const built = app().deadline({ limitMs: 60_000 });
      built.use(() => skip(10_000)).deadline({ limitMs: 60_000, ...options });
      const origin = await serve(built.handle(({ deadline }) => `${deadline.remainingMs()}`));
      const { text } = await visit(origin, { headers: { 'X-Request-Start': Date.now() - 20_010 } });
      expect(Math.ceil(Number(text) / 5000) * 5).toBe(40);
    });

    test('ignores a future, ancient or junk stamp, and any stamp by default', async () => {
      expect(await after(`${Date.now() + 20_000}`)).toBe(60);
      expect(await after('t=1')).toBe(60);
      expect(await after('soon')).toBe(60);
      expect(await secondsLeft({ 'X-Request-Start': `${Date.now() - 20_000}` }, {})).toBe(60);
    });
  });

  describe('a later deadline()', () => {
    test("replaces the local limit, never passes the caller's, and keeps other options", async () => {
      const header = { 'X-Timeout-Ms': '70000' };
      expect(await secondsLeft({}, {}, { limitMs: 5000 })).toBe(5);
      expect(await secondsLeft({}, {}, { limitMs: 90_000 })).toBe(90);
      expect(await secondsLeft(header, {}, { limitMs: 90_000 })).toBe(70);
      expect(await secondsLeft(header, { trustHeader: false }, { limitMs: 90_000 })).toBe(90);
      expect(await secondsLeft(header, {}, { limitMs: 90_000, trustHeader: false })).toBe(90);
    });

    test('outlasts the first limit', async () => {
      const listener = app()
        .deadline({ limitMs: LONG_MS })
        .handle((visit) => {
          setLimit(visit, 20);
          setLimit(visit, LONG_MS);
          return visit.req.url === '/stalls' ? never() : sleep(40).then(() => 'done');
        });
      const origin = await serve(listener);
      expect((await visit(origin)).status).toBe(200);
      const cut = await visit(`${origin}/stalls`, { headers: { 'X-Timeout-Ms': '50' } });
      expect([cut.status, cut.ms >= 50]).toEqual([504, true]);
    });

    test('counts from arrival', async () => {
      const handler = jest.fn();
      const built = app().deadline({ limitMs: 5000 });
      built.use(() => sleep(60)).deadline({ limitMs: 50 });
      expect((await visit(await serve(built.handle(handler)))).status).toBe(504);
      expect(handler).not.toHaveBeenCalled();
    });

    test('cancels for a disconnect that came before it', async () => {
      const events = recordEvents();
      const handler = jest.fn();
      let arrived;
      const built = app().deadline({ limitMs: 5000 });
      built.use(({ deadline }) => ((arrived = deadline), until(() => events.length)));
      built.deadline({ limitMs: 5000, cancelOnDisconnect: true });
      const origin = await serve(built.handle(handler));
      const { req } = begin(origin, { method: 'POST' });
      await until(() => arrived);
      req.destroy();
      await until(() => arrived.expired);
      expect([arrived.signal.reason.code, handler.mock.calls]).toEqual(['ERR_CALLER_GONE', []]);
    });
  });

  describe('enforce: false', () => {
    test.each([
      ['30', expect.stringMatching(/running|arrival/)],
      ['0', 'arrival'],
    ])('with %s ms reports an expiry once, and changes nothing', async (ms, stage) => {
      const events = recordEvents();
      const built = app().deadline({ limitMs: 5000, enforce: false });
      const listener = built.handle(async ({ deadline }) => {
        const { signal } = deadline;
        await sleep(80);
        deadline.throwIfExpired();
        return [`${deadline.remainingMs()}`, signal.aborted, deadlineHeaders()];
      });
      const reply = await visit(await serve(listener), { headers: { 'X-Timeout-Ms': ms } });
      expect(JSON.parse(reply.text)).toEqual(['Infinity', false, {}]);
      await until(() => events.length === 2);
      expect(events).toMatchObject([
        { type: 'request.expired', enforced: false, stage },
        { type: 'request.overran', enforced: false, limitMs: Number(ms) },
      ]);
      expect(events[1].elapsedMs).toBeGreaterThan(75);
    });

    test('cuts no stream', async () => {
      const events = recordEvents();
      const built = app().deadline({ limitMs: 5000, streamLimitMs: 30, enforce: false });
      const listener = built.handle(({ res }) => {
        res.write('a');
        setTimeout(() => res.end('b'), 80);
      });
      expect(await visit(await serve(listener))).toMatchObject({ text: 'ab', complete: true });
      expect(events).toMatchObject([{ limit: 'stream', enforced: false }]);
    });
  });

  test.each<[any, RegExp]>([
    [undefined, /limitMs must be .* got undefined/],
    [2000, /options must be an object, got 2000/],
    [{ limitMs: 0 }, /limitMs .* got 0/],
    [{ limitMs: NaN }, /limitMs .* got NaN/],
    [{ limitMs: '2s' }, /limitMs .* got '2s'/],
    [{ limitMs: 1, header: [] }, /header .* got \[\]/],
    [{ limitMs: 1, header: 'a b' }, /header .* got 'a b'/],
    [{ limitMs: 1, trustHeader: 'no' }, /trustHeader .* got 'no'/],
    [{ limitMs: 1, onTimeout: {} }, /onTimeout .* got {}/],
    [{ limitMs: 1, cancelOnDisconnect: 1 }, /cancelOnDisconnect .* got 1/],
    [{ limitMs: 1, streamLimitMs: -1 }, /streamLimitMs .* got -1/],
    [{ limitMs: 1, requestStartHeader: true }, /requestStartHeader .* got true/],
    [{ limitMs: 1, admission: null }, /admission .* got null/],
    [{ limitMs: 1, enforce: 'false' }, /enforce .* got 'false'/],
    [{ limitMs: 1, timeout: 5 }, /timeout must be left out/],
  ])('throws at set-up for %j', async (options, message) => {
    // Fastify loads a plugin when it is awaited.
    const setUp = async () => void (await app().deadline(options).native.ready?.());
    await expect(setUp()).rejects.toThrow(message);
  });
});
