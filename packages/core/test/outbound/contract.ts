// What every HTTP client must do under the call loop. Each adapter's tests run it.

import { getEventListeners } from 'node:events';
import { PassThrough, Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import {
  type CallOptions,
  isCallerGone,
  isDeadlineExceeded,
  RetryBudget,
  withDeadline,
  withoutDeadline,
} from '../../src';
import { afterTest, deadOrigin, failureOf, recordEvents, until } from '../support/servers';
import { holdClock, pass, stall, steadyClock } from '../support/steady-clock';
import {
  after,
  brisk,
  callee,
  drip,
  hang,
  outline,
  redirect,
  reply,
  reset,
  service,
  visit,
} from './peers';

export interface Sent {
  method?: string;
  headers?: Record<string, string>;
  body?: unknown;
  signal?: AbortSignal;
  deadline?: CallOptions | false;
  /** Return at the headers, with the body in `stream`. */
  stream?: true;
}

/** Resolves with any response, and rejects only if there is none. */
export type Send = (
  url: string,
  sent?: Sent,
) => Promise<{ status: number; text?: string; stream?: any }>;

export interface Client {
  create(options: CallOptions): Send;
  isCancel(error: unknown): boolean;
  /** Whether our headers can be changed when a redirect is followed. */
  seesRedirects: boolean;
  /** Whether signal and body are wrapped, by a Request, before the call loop sees them. */
  wrapsInputs?: boolean;
}

export async function drain(stream: AsyncIterable<Uint8Array>) {
  let text = '';
  for await (const chunk of stream) text += Buffer.from(chunk);
  return text;
}

export function contract({ create, isCancel, seesRedirects, wrapsInputs }: Client) {
  const itIf = (condition: boolean) => (condition ? it : it.skip);
  const client = (options: CallOptions = {}) => create({ ...brisk(), ...options });
  let events: any[];
  beforeEach(steadyClock);
  beforeEach(() => void (events = recordEvents()));

  describe('the time announced', () => {
    it('is 1650 with 2000 ms and 300 spent', async () => {
      const { url, header } = await callee(200);
      holdClock(1000);
      await withDeadline(2000, () => {
        holdClock(1300);
        return client()(url);
      }).finally(() => holdClock(undefined));
      expect(header('x-timeout-ms')).toEqual(['1650']);
      expect(events).toEqual([]);
    });

    it.each([
      [{}, undefined],
      [{ timeoutMs: 900 }, '900'],
      [{ timeoutMs: 900, attemptTimeoutMs: 700 }, '700'],
    ])('replaces a forwarded copy under %j', async (options, told) => {
      const { url, seen } = await callee(200);
      await client(options)(url, { headers: { 'x-TIMEOUT-ms': '5', 'X-Retry-Attempt': '4' } });
      expect(seen[0]!.headers['x-timeout-ms']).toBe(told);
      expect(seen[0]!.headers).not.toHaveProperty('x-retry-attempt');
    });

    it('shrinks from one attempt to the next', async () => {
      const { url, told } = await callee(after(60, 503), 200);
      await withDeadline(3000, () => client()(url));
      expect(told()[1]).toBeLessThan(told()[0]! - 50);
    });

    it('goes in each header named, in its grammar', async () => {
      const { url, seen } = await callee(200);
      await client({ header: ['grpc-timeout', 'X-Left'], timeoutMs: 900 })(url);
      expect(seen[0]!.headers).toMatchObject({ 'grpc-timeout': '900m', 'x-left': '900' });
      expect(seen[0]!.headers).not.toHaveProperty('x-timeout-ms');
    });
  });

  describe('limits', () => {
    it('refuses a call once only the margin is left, and charges nothing', async () => {
      const { url, seen } = await callee(200);
      const budget = new RetryBudget();
      const error = await failureOf(
        withDeadline(5000, () => client({ budget, marginMs: 5000 })(url)),
      );
      expect(isDeadlineExceeded(error)).toBe(true);
      expect(error.status).toBe(504);
      await pass(30);
      expect([seen, budget.snapshot(), outline(events)]).toEqual([[], [], ['call.refused step']]);
    });

    it('refuses a call after a blocked loop, though no timer has fired', async () => {
      const { url, seen } = await callee(200);
      await failureOf(
        withDeadline(80, () => {
          stall(90);
          return client()(url);
        }),
      );
      await until(() => events.length);
      expect([seen, outline(events)]).toEqual([[], ['call.refused step']]);
    });

    it('aborts inside the margin, in time for a fallback', async () => {
      const { url, seen } = await callee(hang);
      const left = await withDeadline(700, async (deadline) => {
        expect(isDeadlineExceeded(await failureOf(client({ marginMs: 400 })(url)))).toBe(true);
        return deadline.remainingMs();
      });
      expect(left).toBeLessThanOrEqual(200);
      await until(() => seen[0]!.closed);
      expect(outline(events)).toEqual(['call.expired step']);
    });

    it('ends a dripping body at timeoutMs', async () => {
      const { url, seen } = await callee(drip());
      const startedAt = performance.now();
      expect(isDeadlineExceeded(await failureOf(client({ timeoutMs: 250 })(url)))).toBe(true);
      expect(performance.now() - startedAt).toBeGreaterThanOrEqual(250);
      expect(performance.now() - startedAt).toBeLessThan(900);
      await until(() => seen[0]!.closed);
      expect(outline(events)).toEqual(['call.expired call']);
    });

    it('retries an attempt that hangs', async () => {
      const { url, seen } = await callee(hang, 200);
      expect((await withDeadline(3000, () => client({ attemptTimeoutMs: 300 })(url))).status).toBe(
        200,
      );
      await until(() => seen[0]!.closed);
    });

    it('rejects as out of time when every attempt hangs', async () => {
      const error = await failureOf(
        client({ attemptTimeoutMs: 50, attempts: 2 })((await callee(hang)).url),
      );
      expect(isDeadlineExceeded(error)).toBe(true);
      expect(outline(events)).toEqual(['retry.sent', 'retry.refused attempts']);
    });

    it('takes options per call, or none at all', async () => {
      const { url, seen, header } = await callee(503);
      const send = client({ timeoutMs: 900 });
      await send(url, { deadline: { attempts: 1 } });
      await send(url, { deadline: false });
      expect(header('x-timeout-ms')).toEqual(['900', undefined]);
      await expect(send(url, { deadline: { attempts: 0 } })).rejects.toThrow(/attempts .* got 0/);
      expect(seen).toHaveLength(2);
    });
  });

  describe('retries', () => {
    it.each([408, 429, 500, 502, 503, 504])('follow a %d, marked', async (status) => {
      const { url, header } = await callee(status, status, 200);
      expect(await client()(url)).toMatchObject({ status: 200, text: 'status 200' });
      expect(header('x-retry-attempt')).toEqual([undefined, '1', '2']);
    });

    it.each([400, 404, 409, 501])('do not follow a %d', async (status) => {
      const { url, seen } = await callee(status, 200);
      expect((await client()(url)).status).toBe(status);
      expect([seen.length, outline(events)]).toEqual([1, ['call.failed final']]);
    });

    it.each([
      ['attempts', {}, {}, {}, 3],
      ['unsafe', {}, { method: 'POST' }, {}, 1],
      ['unsafe', {}, { method: 'PATCH', headers: { 'Idempotency-Key': '' } }, {}, 1],
      ['unsafe', { idempotent: false }, {}, {}, 1],
      ['unsafe', { retryOn: () => true }, { method: 'POST' }, {}, 1],
      ['attempts', { idempotent: true }, { method: 'POST' }, {}, 3],
      ['marker', {}, {}, { 'X-Retry-Exhausted': '1' }, 1],
      ['deadline', {}, {}, { 'Retry-After': '3600' }, 1],
      ['deadline', { timeoutMs: 900 }, {}, { 'Retry-After': '1' }, 1],
      ['deadline', {}, {}, { 'Retry-After': 'Fri, 01 Jan 2100 00:00:00 GMT' }, 1],
      ['deadline', { timeoutMs: 900, minAttemptMs: 900 }, {}, {}, 1],
      ['budget', { budget: new RetryBudget({ ratio: 0, minRetries: 0 }) }, {}, {}, 1],
    ])(
      'stop at the %s gate with the last response (%#)',
      async (gate, options, sent, headers, count) => {
        const { url, seen } = await callee(reply(503, headers));
        expect(await client(options)(url, sent)).toMatchObject({ status: 503, text: 'status 503' });
        expect(seen).toHaveLength(count);
        expect(outline(events)).toEqual([
          ...Array(count - 1).fill('retry.sent'),
          `retry.refused ${gate}`,
        ]);
      },
    );

    it.each([
      ['Stripe-Should-Retry', 500, 'false', 1],
      ['Stripe-Should-Retry', 400, 'true', 3],
      ['X-Should-Retry', 429, 'false', 1],
      ['X-Should-Retry', 409, 'true', 3],
      ['X-Should-Retry', 503, 'perhaps', 3],
    ])("take the callee's word in %s on a %d: %s", async (name, status, advice, count) => {
      const { url, seen } = await callee(reply(status, { [name]: advice }));
      expect([(await client()(url)).status, seen.length]).toEqual([status, count]);
    });

    it("do not repeat an unsafe request on the callee's word", async () => {
      const { url, seen } = await callee(reply(503, { 'X-Should-Retry': 'true' }));
      await client()(url, { method: 'POST' });
      expect(seen).toHaveLength(1);
    });

    it('come under fake timers that nobody advances', async () => {
      const { url, seen } = await callee(500);
      jest.useFakeTimers();
      afterTest(() => jest.useRealTimers());
      const { status } = await withDeadline(5000, () => create({ budget: new RetryBudget() })(url));
      expect([status, seen.length]).toEqual([500, 3]);
    });

    it('wait for a Retry-After that fits', async () => {
      const { url } = await callee(reply(429, { 'Retry-After': '0.2' }), 200);
      const startedAt = performance.now();
      expect((await withDeadline(5000, () => client({ backoff: { maxMs: 5 } })(url))).status).toBe(
        200,
      );
      expect(performance.now() - startedAt).toBeGreaterThanOrEqual(200);
    });

    it('ask retryOn about failures alone', async () => {
      const { url } = await callee(reply(409, { 'X-Why': 'busy' }), 200);
      const retryOn = jest.fn(({ headers }) => headers['x-why'] === 'busy');
      expect((await client({ retryOn })(url)).status).toBe(200);
      expect(retryOn.mock.calls).toMatchObject([[{ status: 409 }]]);
    });

    it.each(['retryOn', 'service', 'propagate'])(
      'end with the error of a %s that throws',
      async (name) => {
        const { url, seen } = await callee(drip(Infinity, 503));
        const fault = new Error('mine');
        const thrower = () => {
          throw fault;
        };
        expect(await failureOf(client({ [name]: thrower })(url, { stream: true }))).toBe(fault);
        await until(() => seen.every(({ closed }) => closed));
      },
    );

    it('repeat a POST that was read and reset only if it has a key', async () => {
      const plain = await callee(reset, 200);
      await failureOf(client()(plain.url, { method: 'POST', body: 'order' }));
      expect(plain.seen).toHaveLength(1);
      const keyed = await callee(reset, 200);
      await client()(keyed.url, {
        method: 'POST',
        body: 'order',
        headers: { 'Idempotency-Key': 'k' },
      });
      expect(keyed.seen).toMatchObject([{ body: 'order' }, { body: 'order' }]);
    });

    it('repeat a POST that found no server', async () => {
      await failureOf(client()(await deadOrigin(), { method: 'POST' }));
      expect(events.at(-1)).toMatchObject({ reason: 'attempts', attempt: 3, code: 'ECONNREFUSED' });
    });

    it.each([303, 307])('never repeat a POST whose %d led to no server', async (status) => {
      const { url, seen } = await callee(redirect(await deadOrigin(), status));
      await failureOf(client()(url, { method: 'POST', body: 'order' }));
      expect([seen.length, outline(events)]).toEqual([1, ['retry.refused unsafe']]);
    });

    const form = () => {
      const made = new FormData();
      made.append('file', new Blob(['payload']));
      return made;
    };
    it.each([
      ['string', () => 'payload'],
      ['Buffer', () => Buffer.from('payload')],
      ['Blob', () => new Blob(['payload'])],
      ['URLSearchParams', () => new URLSearchParams({ a: 'payload' })],
      ['FormData', form],
    ])('resend a %s whole', async (_name, body) => {
      const { url, seen } = await callee(503, 200);
      await client()(url, { method: 'PUT', body: body() });
      expect(seen.map(({ body }) => body.includes('payload'))).toEqual([true, true]);
      const boundary = /boundary=(.*)/.exec(seen[1]!.headers['content-type'])?.[1];
      expect(seen[1]!.body).toContain(boundary ?? 'payload');
    });

    it('never resend a stream', async () => {
      const { url, seen } = await callee(503, 200);
      const body = Readable.from([Buffer.from('payload')]);
      expect((await client()(url, { method: 'PUT', body })).status).toBe(503);
      expect(seen).toMatchObject([{ body: 'payload' }]);
      expect(outline(events)).toEqual(['retry.refused body']);
    });

    it.each([
      ['flowing', drip(Infinity, 503)],
      ['stalled', (res: any) => res.writeHead(503).write('.')],
    ])('close the %s body of a response that they pass over', async (_name, step) => {
      const { url, seen } = await callee(step, 200);
      expect(await drain((await client()(url, { stream: true })).stream)).toBe('status 200');
      await until(() => seen[0]!.closed);
    });

    it('are counted and reported by service, with no secrets', async () => {
      const { url } = await callee(503);
      const budget = new RetryBudget();
      const sent = { headers: { Authorization: 'secret' }, method: 'PUT', body: 'secret' };
      await client({ budget })(`${url}/a?token=secret`, sent);
      await client({ budget, service: ({ pathname }) => pathname, attempts: 1 })(`${url}/b`);
      await failureOf(client({ attempts: 1 })((await deadOrigin()).replace('//', '//me:secret@')));
      expect(budget.snapshot()).toMatchObject([
        { service: url, calls: 1, retries: 2 },
        { service: '/b', calls: 1, retries: 0 },
      ]);
      expect(events).toHaveLength(5);
      expect(JSON.stringify(events)).not.toContain('secret');
    });
  });

  describe("the user's signal", () => {
    it.each([
      ['an attempt', hang],
      ['a wait', reply(503, { 'Retry-After': '5' })],
    ])('cancels %s at once', async (_name, step) => {
      const { url, seen } = await callee(step);
      const controller = new AbortController();
      const failure = failureOf(client({ timeoutMs: 9000 })(url, { signal: controller.signal }));
      await until(() => seen.length);
      await pass(50);
      const abortedAt = performance.now();
      controller.abort();
      expect(isCancel(await failure)).toBe(true);
      expect(performance.now() - abortedAt).toBeLessThan(1000);
      await until(() => seen[0]!.closed);
      expect([seen.length, outline(events)]).toEqual([1, ['call.failed cancelled']]);
    });

    it('sends nothing once aborted', async () => {
      const { url, seen } = await callee(200);
      expect(isCancel(await failureOf(client()(url, { signal: AbortSignal.abort() })))).toBe(true);
      expect(seen).toEqual([]);
    });

    it('cancels a streamed body', async () => {
      const { url, seen } = await callee(drip());
      const controller = new AbortController();
      const { stream } = await client()(url, { signal: controller.signal, stream: true });
      const failure = failureOf(drain(stream));
      controller.abort();
      expect(isCancel(await failure)).toBe(true);
      await until(() => seen[0]!.closed);
    });

    itIf(!wrapsInputs)('has one listener for 50 calls, and none after them', async () => {
      const { url, seen } = await callee(after(200, 200));
      const { signal } = new AbortController();
      const send = client();
      const calls = withDeadline(9000, () =>
        Promise.all(Array.from({ length: 50 }, () => send(url, { signal }))),
      );
      await until(() => seen.length);
      expect(getEventListeners(signal, 'abort')).toHaveLength(1);
      await calls;
      await until(() => getEventListeners(signal, 'abort').length === 0);
    });
  });

  describe('a request body that is a stream', () => {
    itIf(!wrapsInputs).each([
      ['is refused', { marginMs: 9000 }],
      ['runs out of time', { timeoutMs: 100 }],
    ])('is closed when the call %s', async (_name, options) => {
      const { url } = await callee(hang);
      const source = new PassThrough();
      const body = new PassThrough();
      const piped = failureOf(pipeline(source, body));
      source.write('part');
      await failureOf(withDeadline(5000, () => client(options)(url, { method: 'PUT', body })));
      await piped;
      expect(source.destroyed).toBe(true);
    });

    it('leaves room for a fallback if it is the inbound request', async () => {
      const { url } = await callee(200);
      const origin = await service(async (req, res) => {
        await failureOf(client({ marginMs: 9000 })(url, { method: 'PUT', body: req }));
        res.end('fallback');
      });
      expect((await visit(origin, { method: 'PUT' }, 'upload')).text).toBe('fallback');
    });
  });

  describe('hedging', () => {
    const hedging = (options = {}) => client({ hedgeAfterMs: 50, ...options });

    it('takes the backup and aborts the slow attempt', async () => {
      const { url, seen, header } = await callee(hang, 200);
      expect((await hedging()(url)).text).toBe('status 200');
      await until(() => seen[0]!.closed);
      expect([header('x-retry-attempt'), outline(events)]).toEqual([
        [undefined, '1'],
        ['hedge.sent'],
      ]);
    });

    it.each([
      ['the first, over a hung backup', [after(150, 200), hang], 2],
      ['the first, over a refused backup', [after(150, 200), 409], 2],
      ['the backup, after the first has failed', [after(150, 503), after(150, 200)], 2],
      ['the backup, whose nonce the first has met', [after(150, 401), after(150, 200)], 2],
      ['a retry, after both have failed', [after(150, 503), 503, 200], 3],
    ])('takes %s', async (_name, steps, count) => {
      const { url, seen } = await callee(...steps);
      expect((await hedging()(url)).text).toBe('status 200');
      expect(seen).toHaveLength(count);
      await until(() => seen.every(({ closed }) => closed));
    });

    it('does not wait for the backup once the first attempt has its answer, though that is a 404', async () => {
      const { url, seen } = await callee(after(150, 404), hang);
      expect([(await hedging()(url)).status, seen.length]).toEqual([404, 2]);
      await until(() => seen[1]!.closed);
    });

    it.each([
      ['a quick answer', { hedgeAfterMs: 5000 }, {}],
      ['a POST', {}, { method: 'POST' }],
      ['a PUT, whose slower copy could undo the next', {}, { method: 'PUT' }],
      ['a POST with a key', {}, { method: 'POST', headers: { 'Idempotency-Key': 'k' } }],
      ['one attempt', { attempts: 1 }, {}],
      ['an empty budget', { budget: new RetryBudget({ ratio: 0, minRetries: 0 }) }, {}],
    ])('sends no backup for %s', async (_name, options, sent) => {
      const { url, seen } = await callee(after(80, 200));
      await hedging(options)(url, sent);
      expect([seen.length, events]).toEqual([1, []]);
    });

    it('hedges a write that is declared idempotent', async () => {
      const { url } = await callee(hang, 200);
      expect((await hedging({ idempotent: true })(url, { method: 'PUT' })).status).toBe(200);
    });

    it("keeps the first attempt's failure over a backup that it had refused", async () => {
      const { url } = await callee(after(150, 503), after(150, 401));
      expect(await hedging()(url)).toEqual({ status: 503, text: 'status 503' });
    });

    it('aborts both attempts at the limit, with one closing event', async () => {
      const { url, seen } = await callee(hang);
      expect(isDeadlineExceeded(await failureOf(hedging({ timeoutMs: 500 })(url)))).toBe(true);
      await until(() => seen.every(({ closed }) => closed));
      expect(outline(events)).toEqual(['hedge.sent', 'call.expired call']);
    });
  });

  describe('propagate', () => {
    const ours = (headers: object) =>
      Object.keys(headers).filter((name) => /^x-(timeout|retry)/.test(name));

    it.each([false, () => false])(
      'keeps our headers from a host, but not our limits',
      async (propagate) => {
        const { url, seen } = await callee(503, hang);
        const sent = { headers: { 'X-Timeout-Ms': '9' } };
        expect(
          isDeadlineExceeded(await failureOf(client({ propagate, timeoutMs: 400 })(url, sent))),
        ).toBe(true);
        expect(seen.map(({ headers }) => ours(headers))).toEqual([[], []]);
      },
    );

    itIf(seesRedirects)('decides anew for each redirect', async () => {
      const inside = await callee(200);
      const outside = await callee((res) =>
        pass(60).then(() => (redirect(inside.url) as any)(res)),
      );
      const first = await callee(503, redirect(outside.url));
      const propagate = ({ origin }: URL) => origin !== outside.url;
      expect((await client({ propagate, timeoutMs: 5000 })(first.url)).status).toBe(200);
      expect(ours(first.seen[1]!.headers)).toHaveLength(2);
      expect(ours(outside.seen[0]!.headers)).toEqual([]);
      expect(inside.header('x-retry-attempt')).toEqual(['1']);
      expect(inside.told()[0]).toBeLessThan(first.told()[1]! - 50);
    });

    itIf(seesRedirects)('takes our priority back from a redirect to an excluded host', async () => {
      const outside = await callee(200);
      const first = await callee(redirect(outside.url));
      const send = client({ propagate: ({ origin }) => origin === first.url });
      await visit(
        await service(async (_req, res) => res.json(await send(first.url)), { priority: 'low' }),
      );
      expect([first.header('x-priority'), outside.header('x-priority')]).toEqual([
        ['low'],
        [undefined],
      ]);
    });
  });

  describe('while serving a request', () => {
    const relay = (url: string, options = {}, inbound = {}, sent = {}) =>
      service(
        async (_req, res) => void res.sendStatus((await client(options)(url, sent)).status),
        inbound,
      );

    it('carries the retry marker on, and does not retry', async () => {
      const { url, header } = await callee(503);
      await visit(await relay(url), { headers: { 'X-Retry-Attempt': '2' } });
      expect([header('x-retry-attempt'), outline(events)]).toEqual([
        ['2'],
        ['retry.refused marker'],
      ]);
    });

    it.each([
      ['its retries', [503], {}, '1'],
      ['a retry that failed otherwise', [503, 501], {}, '1'],
      ['the budget', [503], { budget: new RetryBudget({ ratio: 0, minRetries: 0 }) }, '1'],
      ['that marker', [reply(503, { 'X-Retry-Exhausted': '1' })], {}, '1'],
      ['a single attempt', [503], { idempotent: false }, undefined],
    ])('marks the reply after %s, or not', async (_name, steps, options, marker) => {
      const { headers } = await visit(await relay((await callee(...steps)).url, options));
      expect(headers['x-retry-exhausted']).toBe(marker);
    });

    it('does not mark its own 5xx for a final 4xx to a retry, which is an answer', async () => {
      const { url } = await callee(503, 404);
      const origin = await service(
        async (_req, res) => void (await client()(url), res.sendStatus(500)),
      );
      expect((await visit(origin)).headers).not.toHaveProperty('x-retry-exhausted');
    });

    it.each([
      ["the call's limit", (url: string) => client({ timeoutMs: 300 })(url)],
      ["a step's", (url: string) => withDeadline(300, () => client()(url))],
    ])('marks the reply when %s ran out on a retry', async (_name, call) => {
      const { url } = await callee(503, hang);
      const origin = await service(
        async (_req, res) => void (await failureOf(call(url)), res.sendStatus(500)),
      );
      expect((await visit(origin)).headers['x-retry-exhausted']).toBe('1');
    });

    it('puts 3 requests on a dead service through four layers', async () => {
      const { url, seen } = await callee(503);
      let edge = url;
      for (let layer = 0; layer < 4; layer++) edge = await relay(edge);
      expect((await visit(edge)).status).toBe(503);
      expect(seen).toHaveLength(3);
    });

    it('takes a 504 that is marked as our own expiry for the deadline', async () => {
      const { url, seen } = await callee(reply(504, { 'X-Deadline-Expired': '1' }));
      const { status, headers } = await visit(await relay(url), {
        headers: { 'X-Timeout-Ms': '3000' },
      });
      expect([status, headers['x-deadline-expired'], seen.length]).toEqual([504, '1', 1]);
      expect(outline(events)).toEqual(['call.expired caller']);
    });

    it('retries that 504 if only one attempt had run out', async () => {
      const { url } = await callee(reply(504, { 'X-Deadline-Expired': '1' }), 200);
      expect((await visit(await relay(url, { attemptTimeoutMs: 1000 }))).status).toBe(200);
    });

    it.each([
      ['a call', hang, {}],
      ['a streamed body', drip(), { stream: true as const }],
      ['the streamed body of a failure', drip(Infinity, 404), { stream: true as const }],
    ])('aborts %s when the caller leaves', async (name, step, sent) => {
      const { url, seen } = await callee(step);
      let error: unknown;
      const origin = await service(
        async () => {
          error = await failureOf(client()(url, sent).then(({ stream }) => drain(stream)));
        },
        { cancelOnDisconnect: true },
      );
      const tab = new AbortController();
      const visited = failureOf(visit(origin, { signal: tab.signal }));
      await until(() => seen.length);
      await pass(30);
      tab.abort();
      await visited;
      await until(() => error && seen[0]!.closed);
      expect(isCallerGone(error)).toBe(true);
      if (name === 'a call') expect(outline(events)).toEqual(['call.failed disconnect']);
    });

    it('relays a body past the limit once the response has begun', async () => {
      const { url } = await callee(drip(30));
      const handler = async (_req: unknown, res: any) =>
        pipeline((await client()(url, { stream: true })).stream, res);
      expect((await visit(await service(handler, { limitMs: 400 }))).text).toHaveLength(30);
    });

    it("relays a body past the call's own limit too, since that is for the answer", async () => {
      const { url } = await callee(
        (res) => (res.write('first'), pass(400).then(() => res.end('last'))),
      );
      const handler = async (_req: unknown, res: any) =>
        pipeline((await client({ timeoutMs: 200 })(url, { stream: true })).stream, res);
      expect((await visit(await service(handler))).text).toBe('firstlast');
    });

    it('lets detached work outlive the deadline', async () => {
      const { url, header } = await callee(after(100, 200));
      let write: Promise<unknown> | undefined;
      await failureOf(withDeadline(20, () => (write = withoutDeadline(() => client()(url)))));
      expect(await write).toMatchObject({ status: 200 });
      expect(header('x-timeout-ms')).toEqual([undefined]);
    });

    it.each([
      [20, 'call.refused'],
      [400, 'call.expired'],
    ])('only reports a limit of %d under enforce: false', async (limitMs, type) => {
      const { url, header } = await callee(503, after(450, 200));
      expect((await visit(await relay(url, {}, { limitMs, enforce: false }))).status).toBe(200);
      expect(header('x-timeout-ms')).toEqual([undefined, undefined]);
      expect(header('x-retry-attempt')).toEqual([undefined, '1']);
      expect(events.filter((event) => event.type.startsWith('call.'))).toMatchObject([
        { type, enforced: false },
      ]);
    });
  });

  it.each([
    [{ marginMs: -1 }, /marginMs .* got -1/],
    [{ timeoutMs: '5' }, /timeoutMs .* got '5'/],
    [{ attemptTimeoutMs: NaN }, /attemptTimeoutMs .* got NaN/],
    [{ attempts: 1.5 }, /attempts .* got 1.5/],
    [{ backoff: { maxMs: Infinity } }, /backoff: maxMs .* got Infinity/],
    [{ budget: {} }, /budget .* got {}/],
    [{ hedgeAfterMs: 0 }, /hedgeAfterMs .* got 0/],
    [{ header: 'a b' }, /header .* got 'a b'/],
    [{ propagate: 'yes' }, /propagate .* got 'yes'/],
    [{ retries: 2 }, /retries .* got 2/],
  ])('throws at set-up for %j', (options, message) => {
    expect(() => create(options as never)).toThrow(message);
  });
}
