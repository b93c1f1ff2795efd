import fc from 'fast-check';
import { MAX_TIMER_MS } from '../../src/deadline/clock';
import { hasMarker, RETRY_EXHAUSTED } from '../../src/wire/markers';
import { readQueuedMs, readRetryAttempt, readTimeoutMs } from '../../src/wire/read';
import { parseRetryAfter } from '../../src/wire/retry-after';
import { timeoutHeaders } from '../../src/wire/timeout-header';
import { requestHeaders } from '../../src/wire/write';

const junk = { onInvalidHeader: jest.fn() };
beforeEach(() => void junk.onInvalidHeader.mockClear());

const read = (name: string, value?: string | string[]) =>
  readTimeoutMs({ [name]: value }, timeoutHeaders(name), junk);
const NOW = Date.parse('2030-01-01T00:00:00Z');

it.each([
  ['x-timeout-ms', undefined, Infinity],
  ['x-timeout-ms', '1500.7', 1500],
  ['x-timeout-ms', '01500', 1500],
  ['x-timeout-ms', '0.4', 0],
  ['x-timeout-ms', '500, 100', 100],
  ['x-timeout-ms', ['500', '100'], 100],
  ['x-timeout-ms', '9'.repeat(400), Infinity],
  ['grpc-timeout', '1H', 3_600_000],
  ['grpc-timeout', '2M', 120_000],
  ['grpc-timeout', '3S', 3000],
  ['grpc-timeout', '1999u', 1],
  ['grpc-timeout', '5n', 0],
  ['grpc-timeout', '99999999H', Infinity],
])('reads %s (%#)', (name, value, ms) => {
  expect(read(name, value)).toBe(ms);
  expect(junk.onInvalidHeader).not.toHaveBeenCalled();
});

it.each([
  ...['', '-1', '1e3', '0x10', '5s', '+5', 'Infinity', '1 2', '.5', '5.', '1.2.3', '1/', '1:'].map(
    (text) => ['x-timeout-ms', text, Infinity] as const,
  ),
  ...['100', '1s', '123456789m', '1.5S'].map((text) => ['grpc-timeout', text, Infinity] as const),
  ['x-timeout-ms', 'a, 70, b', 70] as const,
])('reports %s: %j once', (name, value, ms) => {
  expect(read(name, value)).toBe(ms);
  expect(junk.onInvalidHeader.mock.calls).toEqual([[name, value]]);
});

it('takes the smallest of several headers', () => {
  expect(
    readTimeoutMs({ a: '900', 'grpc-timeout': '1S' }, timeoutHeaders(['A', 'grpc-timeout']), junk),
  ).toBe(900);
});

it.each([
  [undefined, 0],
  ['1, 2', 2],
  ['-1', 0],
])('reads the retry attempt %j', (value, attempt) => {
  expect(readRetryAttempt({ 'x-retry-attempt': value }, junk)).toBe(attempt);
});

it.each([
  ['1', true],
  ['1, 1', true],
  ['0', false],
  ['11', false],
])('reads the marker %j', (value, marked) => {
  expect(hasMarker({ 'x-retry-exhausted': value }, RETRY_EXHAUSTED)).toBe(marked);
});

it.each([
  [`t=${NOW / 1000 - 0.25}`, 250],
  [`${NOW - 250}`, 250],
  [`t=${(NOW - 250) * 1000}`, 250],
  [`${NOW - 9000}, ${NOW - 250}`, 250],
  [`${NOW + 1}`, 0],
  [`${NOW - 61_000}`, 0],
  [`t=${NOW - 250}000000`, expect.closeTo(250)],
])('reads the arrival stamp %s', (start, ms) => {
  expect(readQueuedMs({ start }, 'start', NOW, junk)).toEqual(ms);
});

it.each([
  ['2', 2000],
  ['0.5', 500],
  ['1, 3', 3000],
  ['Tue, 01 Jan 2030 00:00:05 GMT', 5000],
  ['Tuesday, 01-Jan-30 00:00:05 GMT', 5000],
  ['Tue Jan  1 00:00:05 2030', 5000],
  ['Mon, 01 Jan 2001 00:00:00 GMT', 0],
  ['-1', undefined],
  ['soon 5', undefined],
  ['', undefined],
])('reads Retry-After: %j', (value, ms) => {
  expect(parseRetryAfter(value, NOW)).toBe(ms);
});

describe('for any input', () => {
  const seeded = { seed: 1, numRuns: 1000 };

  it('no parser throws or gives a time that is none', () => {
    const nearMiss = fc.string({ unit: fc.constantFrom(...'0019.,-+: etSmH') });
    const property = fc.property(fc.oneof(nearMiss, fc.string({ unit: 'binary' })), (text) => {
      const times = [
        read('x-timeout-ms', text),
        read('grpc-timeout', text),
        readRetryAttempt({ 'x-retry-attempt': text }, junk),
      ];
      const waits = [parseRetryAfter(text, NOW) ?? 0, readQueuedMs({ text }, 'text', NOW, junk)];
      const fitsTimer = (ms: number) =>
        ms === Infinity || (Number.isInteger(ms) && ms <= MAX_TIMER_MS);
      return times.every(fitsTimer) && [...times, ...waits].every((ms) => ms >= 0);
    });
    fc.assert(property, seeded);
  });

  it('what is written reads back, and never as more', () => {
    const first = {
      graceMs: undefined,
      writeUnderWay: false,
      retryAttempt: 0,
      priority: 'normal',
    } as const;
    const grant = fc.oneof(
      fc.integer({ min: 1 }),
      fc.integer({ min: 1, max: 1e6 }),
      fc.constant(1e30),
    );
    const property = fc.property(
      fc.constantFrom('x-timeout-ms', 'grpc-timeout'),
      grant,
      (name, ms) => {
        const back = read(
          name,
          requestHeaders({ ...first, names: timeoutHeaders(name), grantMs: ms })[name],
        );
        return ms < 1e8 ? back === ms : back <= ms && back > Math.min(ms, MAX_TIMER_MS) - 1000;
      },
    );
    fc.assert(property, seeded);
  });
});
