// What happens around the moment of expiry: a later `deadline()`, and a reply that races the timer.

import { type DeadlineOptions, withDeadline } from '../../src';
import { client } from '../support/backend';
import { ADAPTERS, LONG_MS, setLimit } from '../support/frameworks';
import { block, deadOrigin, never, recordEvents, serve, sleep, until } from '../support/servers';
import { visit } from '../support/visitors';

describe.each(ADAPTERS)('on $name', ({ app }) => {
  describe('a later deadline()', () => {
    test.each<[string, Partial<DeadlineOptions>, () => Record<string, string>]>([
      ['header', { header: 'grpc-timeout' }, () => ({ 'grpc-timeout': '30S' })],
      [
        'requestStartHeader',
        { requestStartHeader: 'X-Request-Start' },
        () => ({ 'X-Request-Start': `${Date.now() - 30_010}` }),
      ],
    ])('reads the %s that only it names', async (_name, options, headers) => {
      const built = app().deadline({ limitMs: LONG_MS });
      built.deadline({ limitMs: LONG_MS, ...options });
      const origin = await serve(built.handle(({ deadline }) => `${deadline.remainingMs()}`));
      const leftMs = Number((await visit(origin, { headers: headers() })).text);
      expect(Math.ceil(leftMs / 10_000)).toBe(3);
    });

    test('cannot revive a request that was seen to have expired', async () => {
      const built = app().deadline({ limitMs: LONG_MS });
      const listener = built.handle((visit) => {
        setLimit(visit, 1);
        block(2);
        if (visit.deadline.expired) setLimit(visit, LONG_MS);
        return never();
      });
      expect((await visit(await serve(listener))).status).toBe(504);
    });

    test('gives a fresh start to a request whose call was refused for lack of time', async () => {
      const url = await deadOrigin();
      const built = app().deadline({ limitMs: LONG_MS });
      built.use(() => client.get(url, { deadline: { marginMs: LONG_MS } }).catch(() => {}));
      built.deadline({ limitMs: 2 * LONG_MS }).catchAll();
      const origin = await serve(built.handle(() => withDeadline(1, never)));
      expect(await visit(origin)).toMatchObject({ status: 500, text: 'caught' });
    });

    test('that finds no time left answers at once, though the caller would wait longer', async () => {
      const events = recordEvents();
      const handler = jest.fn(() => 'stored');
      const built = app().deadline({ limitMs: LONG_MS });
      built.use(() => sleep(5)).deadline({ limitMs: 1 });
      const headers = { 'X-Timeout-Ms': LONG_MS, 'X-Timeout-Grace-Ms': LONG_MS };
      const reply = await visit(await serve(built.handle(handler)), { method: 'POST', headers });
      expect([reply.status, handler.mock.calls]).toEqual([504, []]);
      expect(events.filter(({ type }) => type === 'request.expired')).toMatchObject([
        { stage: 'running' },
      ]);
    });
  });

  describe('a response that begins in the nick of time', () => {
    test('does not take back an expiry that its handler has seen', async () => {
      const built = app().deadline({ limitMs: LONG_MS });
      const listener = built.handle(async ({ req, res, deadline }) => {
        const { signal } = deadline;
        setLimit({ req, res }, 1);
        block(2);
        res.write(`expired: ${deadline.expired}`);
        await until(() => signal.aborted, 2000).catch(() => {});
        res.end(`, aborted: ${signal.aborted}`);
      });
      expect((await visit(await serve(listener))).text).toBe('expired: true, aborted: true');
    });
  });

  test("a handler's own 504 to a caller who has waited for it says that the time is up", async () => {
    const events = recordEvents();
    const built = app().deadline({ limitMs: LONG_MS });
    const listener = built.handle(async ({ res }) => {
      await until(() => events.some(({ type }) => type === 'request.expired'));
      res.writeHead(504).end('mine');
    });
    const headers = { 'X-Timeout-Ms': 20, 'X-Timeout-Grace-Ms': LONG_MS, 'X-Write-Under-Way': 1 };
    expect(await visit(await serve(listener), { method: 'POST', headers })).toMatchObject({
      text: 'mine',
      headers: { 'x-deadline-expired': '1' },
    });
  });
});
