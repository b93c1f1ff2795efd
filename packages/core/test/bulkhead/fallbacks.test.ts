import { TestRequest } from '../../../sql/test/support/request';
import { bulkhead, isDeadlineExceeded, markWrite, withDeadline } from '../../src';
import { SERVERS } from '../support/frameworks';
import { failureOf, never, serve, sleep } from '../support/servers';
import { visit } from '../support/visitors';
import { busyBulkhead } from '../support/work';

const LIMIT_MS = 100;

describe.each(SERVERS)('on $name', ({ listener }) => {
  test.each([
    ['a wait', () => busyBulkhead().mailer],
    ['a running function', () => bulkhead({ name: 'cache' })],
  ])('%s leaves time for a fallback, and its error gives the 504', async (_name, create) => {
    const target = create();
    const run = () => target.run(never);
    const fallBack = () => run().catch(() => 'fallback');
    const replies = [fallBack, run].map(async (handler) =>
      visit(await serve(listener({ limitMs: 300 }, handler))),
    );
    expect(await Promise.all(replies)).toMatchObject([{ text: 'fallback' }, { status: 504 }]);
  });
});

test('a fallback inside a running function comes first', async () => {
  const { mailer } = busyBulkhead();
  const request = await TestRequest.begin({ limitMs: LIMIT_MS });
  const result = request.run(() =>
    bulkhead({ name: 'outer' }).run(() => mailer.run(never).catch(() => 'inner')),
  );
  request.advanceClock(LIMIT_MS - 1);
  expect(await result).toBe('inner');
});

test("a write request's function does not start once the margin has ended another's wait", async () => {
  const { mailer, free } = busyBulkhead();
  const request = await TestRequest.begin({ method: 'POST', limitMs: LIMIT_MS });
  const write = jest.fn();
  const first = failureOf(request.run(() => mailer.run(write)));
  request.advanceClock(LIMIT_MS - 20);
  await first;
  free();
  expect(isDeadlineExceeded(await failureOf(request.run(() => mailer.run(write))))).toBe(true);
  expect([write.mock.calls, await mailer.run(() => 'free')]).toEqual([[], 'free']);
});

test("a write request's running function, and a pending write's wait, keep no margin", async () => {
  const { mailer, free } = busyBulkhead();
  const request = await TestRequest.begin({ method: 'POST', limitMs: LIMIT_MS });
  const result = request.run(() =>
    bulkhead({ name: 'outer' }).run(async () => {
      request.advanceClock(LIMIT_MS - 1);
      await sleep(LIMIT_MS + 10);
      markWrite();
      const sent = mailer.run(() => 'sent');
      await request.expire();
      free();
      return sent;
    }),
  );
  expect(await result).toBe('sent');
});

test("a wait fails just ahead of its step, so that the step's own catch can fall back", async () => {
  const { mailer } = busyBulkhead();
  expect(await withDeadline(20, () => mailer.run(never).catch(() => 'fallback'))).toBe('fallback');
});
