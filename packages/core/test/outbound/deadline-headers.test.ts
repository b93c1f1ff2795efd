import { currentDeadline, DeadlineExceededError, deadlineHeaders, withDeadline } from '../../src';
import { until } from '../support/servers';
import { callee, service, visit } from './peers';

afterEach(() => void jest.useRealTimers());

it('is empty with no deadline', () => {
  expect(deadlineHeaders()).toEqual({});
});

it.each([
  [undefined, { 'X-Timeout-Ms': '1650' }],
  [
    { marginMs: 0, header: ['grpc-timeout', 'A'] },
    { 'grpc-timeout': '1700m', A: '1700' },
  ],
])('announces the time left under %j', async (options, headers) => {
  jest.useFakeTimers();
  const made = withDeadline(2000, () => (jest.advanceTimersByTime(300), deadlineHeaders(options)));
  expect(await made).toEqual(headers);
});

it('throws with only the margin left', async () => {
  await expect(withDeadline(50, () => deadlineHeaders())).rejects.toThrow(DeadlineExceededError);
});

it.each([
  [true, ['X-Timeout-Ms', 'X-Retry-Attempt']],
  [false, ['X-Retry-Attempt']],
])('carries the retry marker on with enforce: %j', async (enforce, names) => {
  const url = await service((_req, res) => void res.json(deadlineHeaders()), { enforce });
  const { text } = await visit(url, { headers: { 'X-Retry-Attempt': '1' } });
  expect(Object.keys(JSON.parse(text))).toEqual(names);
});

it('announces a grace for a write, and the rest of it once one is under way', async () => {
  const peer = await callee(200);
  const made: Record<string, string>[] = [];
  const handler = async () => {
    made.push(deadlineHeaders(), deadlineHeaders({ method: 'post' }));
    await visit(peer.url, { method: 'POST' });
    await until(() => currentDeadline()!.expired);
    made.push(deadlineHeaders());
  };
  await visit(await service(handler, { limitMs: 200, graceMs: 5000 }), { method: 'POST' });
  await until(() => made.length === 3);
  expect(
    made.map((headers) => [headers['X-Timeout-Grace-Ms'], headers['X-Write-Under-Way']]),
  ).toEqual([
    [undefined, undefined],
    ['4950', undefined],
    ['0', '1'],
  ]);
  expect(Number(made[2]!['X-Timeout-Ms'])).toBeGreaterThan(3000);
});

it('throws for a bad option', () => {
  expect(() => deadlineHeaders({ marginMs: -1 })).toThrow(/marginMs .* got -1/);
});
