import axiosRetry from 'axios-retry';
import MockAdapter from 'axios-mock-adapter';
import nock from 'nock';
import { isDeadlineExceeded, withDeadline } from '../../core/src';
import { callee, hang, outline } from '../../core/test/outbound/peers';
import { failureOf, never, recordEvents } from '../../core/test/support/servers';
import { ADAPTERS, clientWith } from './client';

describe('axios-mock-adapter', () => {
  it('sees each attempt, with its headers', async () => {
    const client = clientWith({ timeoutMs: 900 });
    const mock = new MockAdapter(client as never);
    mock.onGet('/a').networkErrorOnce().onGet('/a').timeoutOnce().onGet('/a').reply(200, { ok: 1 });
    expect((await client.get('/a')).data).toEqual({ ok: 1 });
    expect(mock.history.get).toHaveLength(3);
    expect(mock.history.get[0]!.headers).toMatchObject({ 'X-Timeout-Ms': '900' });
  });

  it('passes through without multiplying attempts', async () => {
    const { url, seen } = await callee(503);
    const client = clientWith();
    new MockAdapter(client as never, { onNoMatch: 'passthrough' });
    expect((await failureOf(client.get(url))).response.status).toBe(503);
    expect(seen).toHaveLength(3);
  });
});

describe.each(ADAPTERS)('nock on the %s adapter', (adapter) => {
  afterEach(() => nock.cleanAll());
  afterAll(() => nock.abortPendingRequests());

  it('answers retries, and is cut off at a limit', async () => {
    const { url } = await callee(404);
    nock(url).get('/').reply(503).get('/').matchHeader('x-retry-attempt', '1').reply(200, 'ok');
    expect((await clientWith({}, { adapter }).get(url)).data).toBe('ok');
    // Not `delay()`: nock 15 crashes when it sends a delayed reply to a fetch that was aborted.
    nock(url)
      .get('/')
      .reply(() => never());
    const error = await failureOf(clientWith({ timeoutMs: 50 }, { adapter }).get(url));
    expect(isDeadlineExceeded(error)).toBe(true);
  });
});
afterAll(() => nock.restore());

describe('a leftover axios-retry', () => {
  it.each([
    [9000, 'call.refused step'],
    [400, 'call.expired step'],
  ])('resends nothing once time is up (margin %d)', async (marginMs, closing) => {
    const { url, seen } = await callee(hang);
    const client = clientWith({ marginMs });
    axiosRetry(client as never);
    const events = recordEvents();
    await failureOf(withDeadline(700, () => client.get(url)));
    expect(outline(events)).toEqual([closing]);
    expect(seen).toHaveLength(marginMs === 400 ? 1 : 0);
  });
});

describe('a custom adapter', () => {
  it.each([new Error('odd', { cause: 'a string' }), { response: { status: 404 } }, 'text', null])(
    'may reject with %j',
    async (thrown) => {
      const adapter = jest.fn(() => Promise.reject(thrown));
      expect(await failureOf(clientWith({}, { adapter }).get('/'))).toBe(thrown);
      expect(adapter).toHaveBeenCalledTimes(1);
    },
  );

  it('that hangs gets 30 s on fake timers, unannounced', async () => {
    jest.useFakeTimers();
    try {
      const adapter = jest.fn((_config) => never());
      const settled = jest.fn();
      clientWith({}, { adapter }).get('/').catch(settled);
      await jest.advanceTimersByTimeAsync(29_999);
      expect(settled).not.toHaveBeenCalled();
      await jest.advanceTimersByTimeAsync(2);
      expect(settled.mock.calls).toMatchObject([
        [{ code: 'ECONNABORTED', cause: { limit: 'default' } }],
      ]);
      expect(adapter.mock.calls[0]![0].headers.has('X-Timeout-Ms')).toBe(false);
      expect(adapter.mock.calls[0]![0].signal.aborted).toBe(true);
      expect(jest.getTimerCount()).toBe(0);
    } finally {
      jest.useRealTimers();
    }
  });
});
