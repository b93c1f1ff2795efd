import {
  CallerGoneError,
  DeadlineExceededError,
  isCallerGone,
  isDeadlineExceeded,
} from '../../src';
import { runOut } from '../support/frameworks';
import { inRequest } from '../support/work';

test.each([
  [undefined, 'Deadline exceeded'],
  ['The report took too long', 'The report took too long'],
])("a user's own deadline error, given %j, names no limit", (given, message) => {
  expect(new DeadlineExceededError(given)).toMatchObject({
    name: 'DeadlineExceededError',
    code: 'ERR_DEADLINE_EXCEEDED',
    message,
    limit: undefined,
    limitMs: undefined,
  });
});

test.each([
  ['local', 'local'],
  ['caller', "caller's"],
  ['stream', 'stream'],
  ['step', "withDeadline's"],
  ['call', "call's"],
  ['attempt', "attempt's"],
  ['client', "client's"],
  ['default', 'default'],
] as const)('a %s limit is named without the word "timeout"', (kind, whose) => {
  const { message } = new DeadlineExceededError({ kind, ms: 99.6 });
  expect(message).toMatch(new RegExp(`${whose} limit .*of 100 ms`));
  expect(message).not.toMatch(/time ?out/i);
});

test('a request with no limit is not said to have run out of it', () => {
  expect(new DeadlineExceededError({ kind: 'local', ms: Infinity }).message).toMatch(/are waiting/);
});

test('a hang-up has a name, a code and a message', () => {
  expect(new CallerGoneError()).toMatchObject({
    name: 'CallerGoneError',
    code: 'ERR_CALLER_GONE',
    message: expect.stringContaining('closed the connection'),
  });
});

test("an expiry leaves other code's errors their stack", async () => {
  await inRequest(runOut);
  expect(new Error().stack).toContain('errors.test');
});

describe('the guards', () => {
  test('follow causes, and tell the two errors apart', () => {
    const wrap = (cause) => new AggregateError([new Error('wrapped', { cause })]);
    const errors = [wrap(new DeadlineExceededError()), wrap(new CallerGoneError())];
    expect(errors.map(isDeadlineExceeded)).toEqual([true, false]);
    expect(errors.map(isCallerGone)).toEqual([false, true]);
  });

  test('say no to anything else, even a cause that loops', () => {
    const loop: any = {};
    loop.cause = loop;
    const others = [undefined, null, 'text', 504, { name: 'DeadlineExceededError' }, loop];
    expect(others.filter(isDeadlineExceeded)).toEqual([]);
  });

  test('know an error whose status Koa has assigned', () => {
    const error = Object.assign(new DeadlineExceededError(), { status: 500, statusCode: 500 });
    expect([error.status, isDeadlineExceeded(error)]).toEqual([500, true]);
  });

  test.each([
    ['DeadlineExceededError', isDeadlineExceeded],
    ['CallerGoneError', isCallerGone],
  ])('know the %s of any other version by its brand', (name, guard) => {
    expect(guard(Object.assign(new Error(), { [Symbol.for(`timebound.v1.${name}`)]: true }))).toBe(
      true,
    );
  });
});
