// When a call through any HTTP client is stopped by the request that it is made for, and when not.

import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  type CallOptions,
  currentDeadline,
  isCallerGone,
  isDeadlineExceeded,
  retry,
  withDeadline,
} from '../../src';
import { failureOf, never, recordEvents, until } from '../support/servers';
import { holdClock, pass, steadyClock } from '../support/steady-clock';
import { unknownDriver } from '../support/work';
import { type Client, drain } from './contract';
import {
  after,
  brisk,
  callee,
  drip,
  hang,
  outline,
  reply,
  service,
  type Step,
  visit,
} from './peers';

const POST = { method: 'POST' };
const LIMIT_MS = 150;

/** A step that holds each response until `release` is called. */
function held() {
  const waiting: Array<() => void> = [];
  const step: Step = (res) => waiting.push(() => res.end('late'));
  const release = async () => (await until(() => waiting.length), waiting.forEach((end) => end()));
  return { step, release };
}

/** Serves one request with `handler`. `outcome` is what the handler returns or throws. */
async function serving(handler: (res: any) => unknown, options = {}, request: object = POST) {
  let settle!: (outcome: any) => void;
  const outcome = new Promise<any>((resolve) => (settle = resolve));
  const origin = await service(
    async (_req, res) => {
      settle(await (async () => handler(res))().catch((error) => error));
      if (!res.headersSent) res.end();
    },
    { limitMs: LIMIT_MS, ...options },
  );
  return { outcome, response: visit(origin, request).catch((error) => error) };
}

export function stoppingContract({ create, isCancel }: Client) {
  const client = (options: CallOptions = {}) => create({ ...brisk(), ...options });
  let events: any[];
  beforeEach(steadyClock);
  beforeEach(() => void (events = recordEvents()));

  describe('a write under way', () => {
    it('is awaited past the 504, and the steps after it are sent in the grace', async () => {
      const charge = held();
      const { url, header, told } = await callee(charge.step, 200);
      const send = client();
      const { outcome, response } = await serving(async () => [
        await send(url, POST),
        await send(url),
        await send(url, POST),
      ]);
      expect((await response).status).toBe(504);
      await charge.release();
      expect(await outcome).toMatchObject([{ text: 'late' }, { status: 200 }, { status: 200 }]);
      expect(told()[0]).toBeLessThanOrEqual(LIMIT_MS - 50);
      expect(told()[1]).toBeGreaterThan(5000);
      expect(told()[1]).toBeLessThan(9950);
      expect(header('x-timeout-grace-ms')).toEqual(['9950', '0', '0']);
      expect(header('x-write-under-way')).toEqual([undefined, '1', '1']);
    });

    it('announces 1650 with 2000 ms and 300 spent, as a read does', async () => {
      const { url, header } = await callee(200);
      holdClock(Math.ceil(performance.now()));
      const handler = async () => {
        holdClock(performance.now() + 300);
        await client()(url, POST);
        await client()(url);
      };
      await (await serving(handler, { limitMs: 2000 })).outcome.finally(() => holdClock(undefined));
      expect(header('x-timeout-ms')).toEqual(['1650', '1650']);
      expect(header('x-timeout-grace-ms')).toEqual(['9950', '9950']);
    });

    it("is not claimed by a first write's own retry, which its callee may still shed", async () => {
      const { url, header } = await callee(503, 200);
      await (
        await serving(() => client()(url, { method: 'PUT' }), { limitMs: 5000 })
      ).outcome;
      expect(header('x-write-under-way')).toEqual([undefined, undefined]);
    });

    it('extends a read that was already in flight', async () => {
      const read = held();
      const [slow, ledger] = [await callee(read.step), await callee(200)];
      const { outcome, response } = await serving(() =>
        Promise.all([client()(slow.url), client()(ledger.url, POST)]),
      );
      await response;
      await read.release();
      expect(await outcome).toMatchObject([{ text: 'late' }, { status: 200 }]);
      expect(slow.header('x-timeout-grace-ms')).toEqual([undefined]);
    });

    it('is seen through inside a timebound callee, whose outcome comes back', async () => {
      const { url, seen } = await callee(after(LIMIT_MS + 30, 200), 200);
      const payments = await service(async (_req, res) => {
        await client()(url, POST);
        res.status(201).end((await client()(url, POST)).text);
      });
      const { outcome } = await serving(() => client()(payments, POST), { limitMs: 250 });
      expect([await outcome, seen.length]).toEqual([{ status: 201, text: 'status 200' }, 2]);
    });

    it('asks a callee again that gave up at the deadline, if that is safe', async () => {
      const { url } = await callee(after(LIMIT_MS, 504), 200);
      expect((await (await serving(() => client()(url, { method: 'PUT' }))).outcome).status).toBe(
        200,
      );
    });

    it.each([
      ["the request's graceMs", { graceMs: 200 }, {}, 'local', LIMIT_MS + 175],
      ["the call's graceMs", {}, { graceMs: 200 }, 'local', LIMIT_MS + 175],
      ["a longer graceMs of the call's", { graceMs: 0 }, { graceMs: 200 }, 'local', LIMIT_MS + 175],
      ['timeoutMs', {}, { timeoutMs: 250 }, 'call', 250],
    ])('is aborted at the end of %s', async (_name, inbound, options, limit, leastMs) => {
      const { url, seen, header, told } = await callee(hang);
      const startedAt = performance.now();
      const { outcome } = await serving(() => client(options)(url, POST), inbound);
      expect(isDeadlineExceeded(await outcome)).toBe(true);
      expect(performance.now() - startedAt).toBeGreaterThanOrEqual(leastMs);
      expect(performance.now() - startedAt).toBeLessThan(3000);
      expect(told()[0]! + Number(header('x-timeout-grace-ms')[0])).toBeLessThanOrEqual(leastMs);
      expect(outline(events)).toEqual([`call.expired ${limit}`]);
      await until(() => seen[0]!.closed);
    });

    it("is aborted at the end of a step's limit", async () => {
      const { url, seen, header, told } = await callee(hang);
      const { outcome } = await serving(() => withDeadline(250, () => client()(url, POST)));
      expect(isDeadlineExceeded(await outcome)).toBe(true);
      expect(told()[0]! + Number(header('x-timeout-grace-ms')[0])).toBeLessThanOrEqual(250);
      await until(() => seen[0]!.closed, 2000);
    });

    it('is not reported as lost under enforce: false, and announces nothing', async () => {
      const { url, seen } = await callee(after(LIMIT_MS, 200), 200);
      const handler = async () => [await client()(url, POST), await client()(url, POST)];
      await (
        await serving(handler, { enforce: false })
      ).outcome;
      expect([seen.length, outline(events)]).toEqual([2, []]);
      expect(Object.keys(seen[1]!.headers).filter((name) => name.startsWith('x-'))).toEqual([]);
    });

    it('is seen through inside retry()', async () => {
      const charge = held();
      const { url } = await callee(charge.step);
      const options = { service: 'payments', retryOn: () => true };
      const { outcome, response } = await serving(async () => [
        await retry(() => client()(url, POST), options),
        await retry(({ timeoutMs }) => timeoutMs > 5000, options),
      ]);
      await response;
      await charge.release();
      expect(await outcome).toMatchObject([{ text: 'late' }, true]);
    });
  });

  describe('a write that is only assumed', () => {
    it('has the steps after it sent in the grace, as steps of a write', async () => {
      const [save, { url, header, told }] = [await unknownDriver(), await callee(200)];
      const { outcome } = await serving(async () => {
        await save();
        await until(() => currentDeadline()!.expired);
        return [await client()(url), await client()(url, POST)];
      });
      expect(await outcome).toMatchObject([{ status: 200 }, { status: 200 }]);
      expect(header('x-write-under-way')).toEqual(['1', '1']);
      expect(Math.min(...told())).toBeGreaterThan(LIMIT_MS);
    });

    it('extends a call that was in flight before there was one', async () => {
      const [save, read] = [await unknownDriver(), held()];
      const { url } = await callee(read.step);
      const { outcome, response } = await serving(() =>
        Promise.all([client()(url), nextTurn().then(save)]),
      );
      expect((await response).status).toBe(504);
      await read.release();
      expect((await outcome)[0]).toEqual({ status: 200, text: 'late' });
    });

    it('marks the retry of a read that was first sent before there was one', async () => {
      const save = await unknownDriver();
      const { url, header } = await callee(
        (res) => save().then(() => res.writeHead(503).end()),
        200,
      );
      await (
        await serving(() => client()(url), { limitMs: 5000 })
      ).outcome;
      expect(header('x-write-under-way')).toEqual([undefined, '1']);
    });

    it('extends the wait for beforeRetry', async () => {
      const [save, { url }] = [await unknownDriver(), await callee(503, 200)];
      const beforeRetry = async () => {
        await pass(1);
        await save();
        await until(() => currentDeadline()!.expired);
      };
      const { outcome } = await serving(() => client({ beforeRetry })(url), { limitMs: 1000 });
      expect(await outcome).toMatchObject({ status: 200 });
    });

    it('does not extend a call with graceMs: 0, which says nothing of it', async () => {
      const [save, { url, seen }] = [await unknownDriver(), await callee(hang)];
      const send = () => client({ graceMs: 0 })(url, POST);
      const { outcome } = await serving(() => save().then(send), { limitMs: 600, graceMs: 60_000 });
      expect(isDeadlineExceeded(await outcome)).toBe(true);
      expect(Object.keys(seen[0]!.headers).filter((name) => name.startsWith('x-'))).toEqual([
        'x-timeout-ms',
      ]);
    });
  });

  describe('in a step within a request', () => {
    it("fails at the step's limit in time for the step to return a fallback", async () => {
      const { url } = await callee(hang);
      const send = () => client()(url).catch((error) => isDeadlineExceeded(error) && 'fallback');
      const { outcome } = await serving(() => withDeadline(100, send), { limitMs: 60_000 });
      expect(await outcome).toBe('fallback');
    });

    it('does not keep a step going that has more to do after that', async () => {
      const { url } = await callee(hang);
      const send = () => client()(url).catch(never);
      const { outcome } = await serving(() => withDeadline(100, send), { limitMs: 60_000 });
      expect(await outcome).toMatchObject({ limit: 'step', limitMs: 100 });
    });

    it("is sent though the step is shorter than the margin, and is told the step's time", async () => {
      const { url, told } = await callee(200);
      const handler = () => withDeadline(2000, () => client({ marginMs: 2000 })(url));
      expect(await (await serving(handler, { limitMs: 9000 }, {})).outcome).toMatchObject({
        status: 200,
      });
      expect(told()[0]).toBeGreaterThan(1000);
      expect(told()[0]).toBeLessThanOrEqual(2000);
    });

    it("keeps the margin from the request's deadline, if the step ends within that", async () => {
      const { url, told } = await callee(200);
      const handler = () => withDeadline(8000, () => client({ marginMs: 4000 })(url));
      await (
        await serving(handler, { limitMs: 9000 }, {})
      ).outcome;
      expect(told()[0]).toBeGreaterThan(4000);
      expect(told()[0]).toBeLessThanOrEqual(5000);
    });
  });

  describe('with nothing written', () => {
    it.each([
      ['a read', {}, POST, {}],
      ['a POST that is made for a read', POST, {}, {}],
      ['a POST with graceMs: 0', { ...POST, deadline: { graceMs: 0 } }, POST, {}],
      ['a POST of a request with graceMs: 0', POST, POST, { graceMs: 0 }],
    ])(
      '%s is aborted at the deadline, and a write after it refused',
      async (_name, sent, request, inbound) => {
        const { url, seen, header } = await callee(hang);
        const handler = async () => [
          await failureOf(client()(url, sent)),
          await failureOf(client()(url, POST)),
        ];
        const errors = await (await serving(handler, inbound, request)).outcome;
        expect(errors.map(isDeadlineExceeded)).toEqual([true, true]);
        expect(outline(events)).toEqual(['call.expired local', 'call.refused local']);
        expect(header('x-timeout-grace-ms')).toEqual([undefined]);
        await until(() => seen[0]!.closed);
      },
    );

    it('a call that the handler leaves behind runs on after a reply of 202', async () => {
      const { url, seen } = await callee(after(LIMIT_MS + 50, 200));
      const { outcome } = await serving(async (res) => {
        const call = client()(url);
        await until(() => seen.length);
        res.sendStatus(202);
        return call;
      });
      expect(await outcome).toMatchObject({ status: 200 });
    });

    it('a call that is made just before the reply announces no deadline', async () => {
      const { url, header } = await callee(200);
      await (
        await serving((res) => Promise.all([client()(url), res.sendStatus(202)]), {}, {})
      ).outcome;
      expect(header('x-timeout-ms')).toEqual([undefined]);
    });

    it('the next job of a shared queue is sent, though it starts in the failed request', async () => {
      const { url, header } = await callee(hang, 200);
      let next: Promise<unknown> | undefined;
      const origin = await service(() => client()(url).finally(() => void (next = client()(url))), {
        limitMs: LIMIT_MS,
      });
      expect((await visit(origin)).status).toBe(504);
      await until(() => next);
      expect(await next).toMatchObject({ status: 200 });
      expect(header('x-timeout-ms')[1]).toBeUndefined();
    });

    it('a request that shares the call learns whose deadline ended it', async () => {
      const { url, seen } = await callee(hang);
      let shared: Promise<unknown> | undefined;
      const origin = await service(() => (shared ??= client()(url)));
      const first = visit(origin, { headers: { 'X-Timeout-Ms': '300' } });
      await until(() => seen.length);
      expect([(await visit(origin)).status, (await first).status]).toEqual([503, 504]);
      expect(events).toContainEqual(
        expect.objectContaining({ type: 'request.foreignDeadline', service: url }),
      );
    });
  });

  it('loses a body at once when the caller of a begun response leaves, and another call later', async () => {
    const [source, other] = [await callee(drip()), await callee(hang)];
    const tab = new AbortController();
    const handler = async (res: any) => {
      const call = failureOf(client()(other.url));
      const { stream } = await client()(source.url, { stream: true });
      await new Promise((resolve) => res.write('begun', resolve));
      tab.abort();
      const lost = await failureOf(drain(stream));
      const lostAt = performance.now();
      return { errors: [lost, await call], apartMs: performance.now() - lostAt };
    };
    const { errors, apartMs } = await (
      await serving(handler, { limitMs: 5000 }, { signal: tab.signal })
    ).outcome;
    expect(errors.map(isCallerGone)).toEqual([true, true]);
    expect(apartMs).toBeGreaterThan(500);
    await until(() => source.seen[0]!.closed && other.seen[0]!.closed);
  });

  it("is cancelled with a step's signal", async () => {
    const { url, seen } = await callee(hang);
    const controller = new AbortController();
    let call!: Promise<unknown>;
    const step = failureOf(
      withDeadline(5000, () => (call = client()(url)), { signal: controller.signal }),
    );
    await until(() => seen.length);
    controller.abort();
    await step;
    expect([isCancel(await failureOf(call)), outline(events)]).toEqual([
      true,
      ['call.failed cancelled'],
    ]);
  });

  it.each([150, 40])(
    'is told %d ms at most in an attempt of retry(), and ends with it',
    async (ms) => {
      const { url, seen, told } = await callee(hang);
      const options = { ...brisk(), service: 'outer', retryOn: () => true, attemptTimeoutMs: ms };
      expect(isDeadlineExceeded(await failureOf(retry(() => client()(url), options)))).toBe(true);
      expect(events.filter(({ type }) => type === 'call.expired')).toHaveLength(3);
      await until(() => seen.length && seen.every(({ closed }) => closed));
      expect(Math.max(...told())).toBeLessThanOrEqual(ms);
    },
  );

  it("counts the wait before a retry in the request's account, under the callee's origin", async () => {
    const { url } = await callee(reply(503, { 'Retry-After': '0.1' }), 504);
    await (
      await serving(() => client({ attempts: 2 })(url), { limitMs: 5000 })
    ).outcome;
    const [{ name, ms }] = events.find(({ type }) => type === 'retry.refused').spent;
    expect([name, ms >= 100]).toEqual([url, true]);
  });

  describe('the headers of a write, and the priority', () => {
    const ours = ({ headers }: any) => [
      headers['x-timeout-grace-ms'],
      headers['x-write-under-way'],
      headers['x-priority'],
    ];
    const forwarded = {
      'x-timeout-grace-ms': '7',
      'X-WRITE-UNDER-WAY': '1',
      'x-priority': 'Critical',
    };

    it.each([
      ['normal', {}, { headers: forwarded }, [undefined, undefined, undefined]],
      ['normal', {}, { headers: { 'X-Priority': '3' } }, [undefined, undefined, '3']],
      ['low', {}, { ...POST, headers: forwarded }, ['9950', undefined, 'low']],
      ['critical', {}, {}, [undefined, undefined, 'critical']],
      [
        'critical',
        { propagate: false },
        { ...POST, headers: forwarded },
        [undefined, undefined, 'Critical'],
      ],
      [
        'low',
        { propagate: () => false },
        { headers: { 'X-Priority': 'critical' } },
        [undefined, undefined, 'critical'],
      ],
      ['critical', { propagate: false }, {}, [undefined, undefined, undefined]],
    ])('for a %s request under %j, sending %j', async (priority, options, sent, expected) => {
      const { url, seen } = await callee(200);
      await (
        await serving(() => client(options)(url, sent), { priority, limitMs: 5000 })
      ).outcome;
      expect(seen.map(ours)).toEqual([expected]);
    });
  });
}
