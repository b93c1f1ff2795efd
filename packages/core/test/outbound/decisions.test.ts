import { isTransient, wasNeverReceived } from '../../src/outbound/rules/failure';
import { closedGate, pollWaitMs, retryWaitMs } from '../../src/outbound/rules/gates';
import { boundBehind, planAttempt } from '../../src/outbound/rules/limits';
import { firstStands, isIdempotencyKey } from '../../src/outbound/rules/repeats';
import { callSettings } from '../../src/outbound/settings';

const settings = callSettings('test', {});
const left = (some = {}) => ({
  deadline: Infinity,
  grace: 0,
  call: Infinity,
  client: Infinity,
  default: Infinity,
  ...some,
});

it.each([
  [{ deadline: 1700 }, Infinity, [1650, 'deadline', 1675, 'deadline']],
  [{ deadline: 50.9 }, Infinity, [0, 'deadline', 25.9, 'deadline']],
  [{ deadline: 1700, call: 300.5 }, Infinity, [300, 'call', 300.5, 'call']],
  [{ deadline: 1700, call: 1660 }, Infinity, [1650, 'deadline', 1660, 'call']],
  [{ deadline: 1700, client: 300 }, Infinity, [300, 'client', 1675, 'deadline']],
  [{ deadline: 1700 }, 100, [100, 'attempt', 100, 'attempt']],
  [{ call: 100 }, 100, [100, 'call', 100, 'call']],
  [{ default: 30_000 }, Infinity, [Infinity, 'deadline', 30_000, 'default']],
])('plans an attempt with %j left and %d for each', (some, attemptTimeoutMs, expected) => {
  const plan = planAttempt(left(some), { marginMs: 50, attemptTimeoutMs });
  expect([plan.grantMs, plan.grantedBy, plan.abortInMs, plan.abortedBy]).toEqual(expected);
});

it.each([
  [{ deadline: 1700 }, [1650, 950, 2675]],
  [{ deadline: 1700, call: 2000 }, [1650, 350, 2000]],
  [{ deadline: 1700, client: 900 }, [900, 0, 2675]],
  [{ deadline: 53 }, [3, 950, 1028]],
  [{ deadline: 50 }, [1000, 0, 1025]],
  [{ deadline: -400 }, [550, 0, 575]],
  [{ deadline: -950 }, [0, 0, 25]],
])('plans an attempt with %j left and a grace of 1000', (some, expected) => {
  const plan = planAttempt(left({ grace: 1000, ...some }), settings);
  expect([plan.grantMs, plan.graceMs, plan.abortInMs]).toEqual(expected);
});

it.each([
  [{}, undefined],
  [{ attemptsSent: 3, safe: false }, 'attempts'],
  [{ safe: false, replayable: false }, 'unsafe'],
  [{ replayable: false, marked: true }, 'body'],
  [{ marked: true, waitMs: 5000 }, 'marker'],
  [{ waitMs: 1000 }, undefined],
  [{ waitMs: 1001 }, 'deadline'],
  [{ waitMs: 1001, left: left({ client: 9000 }) }, 'deadline'],
  [{ waitMs: 5000, left: left({ call: 9000 }) }, undefined],
  [{ waitMs: 40, left: left({ deadline: 100 }) }, undefined],
  [{ waitMs: 41, left: left({ deadline: 100 }) }, 'deadline'],
  [{ left: left({ client: 9 }) }, 'deadline'],
])('finds the first closed gate for %j', (facts, gate) => {
  const open = {
    attemptsSent: 1,
    safe: true,
    replayable: true,
    marked: false,
    left: left(),
    waitMs: 0,
  };
  expect(closedGate({ ...open, ...facts }, settings)).toBe(gate);
});

it.each([
  [1, 1, 0, 25],
  [3, 0.5, 0, 50],
  [2000, 1, 0, 1000],
  [1, 0, 0, 0],
  [1, 1, 700, 700],
])(
  'waits after attempt %d, with jitter %d and Retry-After %d',
  (sent, random, retryAfterMs, ms) => {
    expect(retryWaitMs(sent, settings.backoff, random, retryAfterMs)).toBe(ms);
  },
);

it.each([
  [{ code: 'ECONNREFUSED' }, true, true],
  [{ cause: { errors: [{ code: 'ETIMEDOUT', syscall: 'connect' }] } }, true, true],
  [{ code: 'ENOENT', syscall: 'connect' }, true, true],
  [{ code: 'ETIMEDOUT', phase: 'tls' }, true, true],
  [{ code: 'ETIMEDOUT', phase: 'responseHeader' }, true, false],
  [{ code: 'ECONNRESET' }, true, false],
  [{ cause: { code: 'UND_ERR_SOCKET' } }, true, false],
  [{ code: 'CERT_HAS_EXPIRED' }, false, false],
  [{ code: 'ERR_INVALID_URL' }, false, false],
  [undefined, false, false],
])(
  'knows whether %j is transient, and whether it was never received',
  (error, transient, unsent) => {
    const failure = { error, status: undefined, headers: {} };
    expect(isTransient(failure)).toBe(transient);
    expect(wasNeverReceived({ ...failure, direct: true })).toBe(unsent);
    expect(wasNeverReceived(failure)).toBe(false);
  },
);

it.each([
  ['key', true],
  [' ', false],
  [false, false],
  [null, false],
])('knows whether %j is an idempotency key', (key, expected) => {
  expect(isIdempotencyKey(key)).toBe(expected);
});

const failed = (how: number | string) =>
  typeof how === 'number'
    ? { error: undefined, status: how, headers: {} }
    : { error: { code: how }, status: undefined, headers: {}, direct: true };

it.each([
  ['DELETE', false, 'ECONNRESET', 404, true],
  ['DELETE', true, 'ECONNRESET', 404, true],
  ['DELETE', false, 504, 429, true],
  ['DELETE', false, 'ECONNRESET', 'ECONNREFUSED', true],
  ['DELETE', false, 'ECONNREFUSED', 404, false],
  ['PUT', false, 502, 412, true],
  ['PUT', false, 502, 503, false],
  ['POST', false, 502, 422, true],
  ['POST', true, 502, 402, false],
  ['POST', true, 502, 409, true],
  ['GET', false, 429, 401, true],
  ['GET', false, 'ECONNRESET', 410, true],
  ['GET', false, 429, 429, false],
  ['GET', false, 503, 404, false],
  ['GET', false, 503, 'ECONNREFUSED', true],
  ['GET', false, 'ECONNRESET', 'ECONNREFUSED', false],
  ['PUT', false, 503, 'ECONNRESET', false],
])('knows for %s (key: %j) whether %s stands over %s', (method, keyed, first, last, stands) => {
  const request = { method, hasIdempotencyKey: () => keyed };
  expect(firstStands(failed(first), failed(last), request)).toBe(stands);
});

it.each([
  [2, 3, {}, 1000],
  [2, 5, {}, 250],
  [2, 3, { deadline: 450 }, 300],
])('polls after attempt %d of %d with %j left', (sent, attempts, some, ms) => {
  expect(pollWaitMs(sent, left(some), { ...settings, attempts })).toBe(ms);
});

const marked = { status: 504, headers: { 'x-deadline-expired': '1' } };
it.each([
  [{ status: 504 }, { deadline: 900 }, { deadline: 50 }, 'deadline'],
  [{ status: 504 }, { deadline: 900 }, { deadline: 400 }, undefined],
  [{ status: 503 }, { deadline: 900 }, { deadline: 50 }, undefined],
  [marked, { deadline: 900 }, { deadline: 400 }, 'deadline'],
  [marked, { call: 900 }, { call: 100 }, 'call'],
  [marked, {}, {}, undefined],
  [{ fault: 'timeout' }, { client: 900 }, { client: 1 }, 'client'],
  [{ fault: 'timeout' }, { client: 900 }, { client: 500 }, undefined],
  [{ fault: 'timeout' }, { default: 30_000 }, { default: 0 }, 'default'],
])('finds the limit behind %j, sent with %j and met with %j', (failure, before, now, bound) => {
  const met: any = { headers: {}, ...failure };
  expect(boundBehind(met, planAttempt(left(before), settings), left(now), 50)).toBe(bound);
});
