// What every HTTP client must do so that a retry never makes the answer worse.

import { once } from 'node:events';
import http from 'node:http';
import type { Socket } from 'node:net';
import { type CallOptions, isDeadlineExceeded, RetryBudget, withDeadline } from '../../src';
import { afterTest, deadOrigin, failureOf, never, recordEvents, until } from '../support/servers';
import { pass, steadyClock } from '../support/steady-clock';
import { type Client, drain } from './contract';
import {
  after,
  brisk,
  callee,
  drip,
  hang,
  outline,
  reset,
  service,
  type Step,
  visit,
} from './peers';

const KEYED = { method: 'POST', headers: { 'Idempotency-Key': 'k' }, body: 'charge' };

export function repeatsContract({ create, isCancel }: Client) {
  const client = (options: CallOptions = {}) => create({ ...brisk(), ...options });
  let events: any[];
  beforeEach(steadyClock);
  beforeEach(() => void (events = recordEvents()));

  describe('a refusal that the repeat may have caused', () => {
    it.each([
      ['DELETE', 404],
      ['DELETE', 410],
      ['PUT', 412],
      ['PUT', 409],
    ])('does not hide that the reply to a %s was lost (%d)', async (method, status) => {
      const { url, seen } = await callee(reset, status);
      await failureOf(client()(url, { method }));
      expect([seen.length, outline(events)]).toEqual([2, ['retry.sent', 'call.failed final']]);
    });

    it.each([401, 403])('does not replace a 429 with a %d, nor lose its body', async (status) => {
      const { url, seen } = await callee(429, 503, drip(Infinity, status));
      const { stream, ...rest } = await client()(url, { stream: true });
      expect([rest.status, await drain(stream)]).toEqual([429, 'status 429']);
      await until(() => seen[2]!.closed);
    });

    it('does not hide a lost reply that came after an attempt which found no server', async () => {
      const origin = await deadOrigin();
      let requests = 0;
      const server = http.createServer((_req, res) =>
        ++requests === 1 ? res.destroy() : res.writeHead(404).end(),
      );
      afterTest(() => server.close().closeAllConnections());
      const beforeRetry = ({ attempt }: { attempt: number }) =>
        attempt === 2 &&
        once(server.listen(Number(new URL(origin).port), '127.0.0.1'), 'listening');
      await failureOf(client({ beforeRetry })(origin, { method: 'DELETE' }));
      expect(requests).toBe(2);
    });

    it('gives the first status with a body that fails, if that was too large to keep', async () => {
      const { url } = await callee((res) => res.writeHead(503).end(Buffer.alloc(2e6)), 401);
      const { status, stream } = await client()(url, { stream: true });
      expect(status).toBe(503);
      await failureOf(drain(stream));
    });

    it.each([
      ['a read', {}, 404],
      ['a POST with a key', KEYED, 402],
    ])("is not the callee's own answer to %s", async (_name, sent, status) => {
      expect((await client()((await callee(503, status)).url, sent)).status).toBe(status);
    });
  });

  describe('a retry that gets no response', () => {
    it.each([
      ['is reset', reset],
      ['hangs until the deadline', hang],
    ])('leaves a read with the response that it had, if it %s', async (_name, step) => {
      const { url } = await callee(503, step);
      const answer = await withDeadline(300, () => client({ marginMs: 100 })(url));
      expect(answer).toEqual({ status: 503, text: 'status 503' });
    });

    it('keeps the error of timeoutMs, which the user has asked for', async () => {
      const { url } = await callee(503, hang);
      expect(isDeadlineExceeded(await failureOf(client({ timeoutMs: 300 })(url)))).toBe(true);
    });

    it('does not hide that a write may have been applied', async () => {
      await failureOf(client()((await callee(503, reset)).url, { method: 'PUT' }));
    });
  });

  describe('a retry that meets its original still running', () => {
    it('waits for the real result', async () => {
      let charged = false;
      const charge: Step = () => pass(250).then(() => (charged = true));
      const { url, seen } = await callee(charge, (res) => res.writeHead(charged ? 201 : 409).end());
      const send = client({ attemptTimeoutMs: 150, backoff: { baseMs: 1, maxMs: 200 } });
      expect((await send(url, KEYED)).status).toBe(201);
      expect(seen.length).toBeGreaterThan(1);
    });

    it('ends with the first failure if the result never comes', async () => {
      const { url, seen } = await callee(502, 409);
      expect((await client({ backoff: { maxMs: 5 } })(url, KEYED)).status).toBe(502);
      expect(seen).toHaveLength(3);
    });

    it('is not what a 409 to the first attempt means', async () => {
      expect((await client()((await callee(409, 200)).url, KEYED)).status).toBe(409);
    });
  });

  describe('kept-alive connections that have died', () => {
    /** A callee with 20 connections in the client's pool. Those in `dead` are reset when used. */
    async function replaced(options: CallOptions, later: Step = (res) => res.end()) {
      const dead = new Set<Socket>();
      const held: Array<() => void> = [];
      const peer = await callee((res, { socket }) => {
        if (held.length === 20) {
          return dead.has(socket) ? socket.resetAndDestroy() : (later as any)(res, res.req);
        }
        dead.add(socket);
        if (held.push(() => res.end()) === 20) held.forEach((answer) => answer());
      });
      const send = client(options);
      const replace = async () => {
        held.length = 0;
        await Promise.all(Array.from({ length: 20 }, () => send(peer.url)));
        await pass(5);
      };
      await replace();
      const open = () => [...dead].filter(({ destroyed }) => !destroyed).length;
      return { ...peer, send, replace, open };
    }
    const noBudget = () => ({ budget: new RetryBudget({ ratio: 0, minRetries: 0 }) });

    it('fail none of 20 calls at once, and cost no budget', async () => {
      const { url, send, header } = await replaced(noBudget());
      const answers = await Promise.all(Array.from({ length: 20 }, () => send(url)));
      expect(answers.map(({ status }) => status)).toEqual(Array(20).fill(200));
      expect(header('x-retry-attempt')).toEqual(Array(60).fill(undefined));
    });

    it('are all given up once one call has met one', async () => {
      const { url, send, seen } = await replaced(noBudget());
      for (let call = 0; call < 20; call++) await send(url);
      expect(seen).toHaveLength(41);
    });

    it('are given up again if the callee is replaced again, for one retry from the budget', async () => {
      const budget = new RetryBudget();
      const { url, send, replace } = await replaced({ budget });
      await send(url);
      await replace();
      for (let call = 0; call < 20; call++) await send(url);
      expect(budget.snapshot()).toMatchObject([{ retries: 1 }]);
    });

    it('are given up five times at most in 10 s, however many calls meet them each time', async () => {
      const { url, send, replace, open } = await replaced({ attempts: 1 });
      const meet = () => Promise.all([failureOf(send(url)), failureOf(send(url))]);
      for (let time = 0; time < 5; time++) {
        await meet();
        // Sooner than a client closes idle connections by itself.
        await until(() => open() === 0, 1000);
        await replace();
      }
      await meet();
      await pass(50);
      expect(open()).toBe(18);
    });

    it('do not fail a call that is made for a retry', async () => {
      const { url, send, header } = await replaced(noBudget());
      const origin = await service(
        async (_req, res) => void res.sendStatus((await send(url)).status),
      );
      expect((await visit(origin, { headers: { 'X-Retry-Attempt': '1' } })).status).toBe(200);
      expect(header('x-retry-attempt').slice(20)).toEqual(['1', '1']);
    });

    it('do not make a POST safe to repeat, but fail only one', async () => {
      const { url, send, seen } = await replaced({});
      await failureOf(send(url, { method: 'POST' }));
      await send(url, { method: 'POST' });
      expect(seen).toHaveLength(22);
    });

    const answered = new WeakSet<Socket>();
    it.each<[string, Step]>([
      ['at once', reset],
      [
        'after one answer',
        (res, { socket }) =>
          answered.has(socket) ? res.destroy() : (answered.add(socket), res.end()),
      ],
    ])('bring no storm on a callee that resets every connection %s', async (_name, step) => {
      const { url, send, seen } = await replaced({ budget: new RetryBudget() }, step);
      for (let call = 0; call < 60; call++) await send(url).catch(() => {});
      expect(seen.length - 20 - 60).toBeLessThanOrEqual(10);
    });
  });

  describe('beforeRetry', () => {
    it('signs each attempt afresh, and the time is announced after it', async () => {
      const { url, header, told } = await callee(429, 503, 200);
      const beforeRetry: CallOptions['beforeRetry'] = async ({ attempt, failure, headers }) => {
        await pass(31);
        headers.set('Signature', `${headers.get('signature')} ${attempt}:${failure?.status}`);
        headers.delete('Once');
      };
      const headers = { Signature: '1', Once: 'x' };
      await client({ beforeRetry, timeoutMs: 5000 })(url, { headers });
      expect(header('signature')).toEqual(['1', '1 2:429', '1 2:429 3:503']);
      expect(header('once')).toEqual(['x', undefined, undefined]);
      expect(told()[1]).toBeLessThanOrEqual(4970);
    });

    it('signs a hedge', async () => {
      const { url, header } = await callee(hang, 200);
      await client({ hedgeAfterMs: 50, beforeRetry: ({ headers }) => headers.set('n', '2') })(url);
      expect(header('n').sort()).toEqual(['2', undefined]);
    });

    const fault = new Error('mine');
    const thrower = () => {
      throw fault;
    };
    it.each([thrower, async () => thrower()])('ends the call if it throws', async (beforeRetry) => {
      const { url, seen } = await callee(503, 200);
      expect(await failureOf(client({ beforeRetry })(url))).toBe(fault);
      expect([seen.length, outline(events)]).toEqual([1, ['call.failed final']]);
    });

    it.each([thrower, never])(
      'harms no first attempt by failing its hedge',
      async (beforeRetry) => {
        const { url, seen } = await callee(after(40, 200));
        expect((await client({ beforeRetry, hedgeAfterMs: 10 })(url)).status).toBe(200);
        expect(seen).toHaveLength(1);
      },
    );

    it('leaves the caller with the failure if it outlasts the deadline', async () => {
      const { url, seen } = await callee(503, 200);
      const send = client({ beforeRetry: never, marginMs: 4750 });
      expect(await withDeadline(5000, () => send(url))).toEqual({
        status: 503,
        text: 'status 503',
      });
      expect([seen.length, outline(events)]).toEqual([1, ['retry.refused deadline']]);
    });

    it("is not waited for once the user's signal aborts", async () => {
      const controller = new AbortController();
      const send = client({ beforeRetry: () => (controller.abort(), never()) });
      const { url } = await callee(503);
      expect(isCancel(await failureOf(send(url, { signal: controller.signal })))).toBe(true);
    });
  });
}
