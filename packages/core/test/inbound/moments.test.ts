import fc from 'fast-check';
import { momentsOf, type RequestRecord } from '../../src/inbound/request/moments';

const SETTINGS = { limitMs: 2000, graceMs: 10_000, streamLimitMs: Infinity };

/** It arrived at 100, so its deadline is at 2100. */
const RUNNING: RequestRecord = {
  phase: 'running',
  settings: SETTINGS,
  arrivedAt: 100,
  isCallerTrusted: true,
  callerMs: Infinity,
  callerGraceMs: undefined,
  bodyMs: 0,
  writeGraceMs: 0,
  begun: false,
  replied: false,
  disconnectedAt: undefined,
  abandoned: false,
  endedAt: undefined,
};

const WRITING = { writeGraceMs: 10_000 };
const UNTRUSTED = { isCallerTrusted: false };
const STREAMING = { phase: 'streaming', begun: true, replied: true } as const;
const left = (at: number) => ({ phase: 'abandoned', abandoned: true, disconnectedAt: at }) as const;
const ended = (at: number, replied: boolean) => ({ phase: 'ended', endedAt: at, replied }) as const;
const given = (options: object) => ({ settings: { ...SETTINGS, ...options } });
const moments = (facts: Partial<RequestRecord>) => momentsOf({ ...RUNNING, ...facts });

test.each<[string, Partial<RequestRecord>, number]>([
  ['time runs out', {}, 2100],
  ["the caller's time runs out", { callerMs: 500 }, 600],
  ['the caller gives more than the limit', { callerMs: 5000 }, 2100],
  ['time runs out with a write under way', WRITING, 12_100],
  ["an outsider's body took 1.5 s to arrive", { bodyMs: 1500 }, 3600],
  ['the caller of a read hangs up', left(300), 1300],
  ['it hangs up just before the deadline', left(1900), 2100],
  ['the caller of a begun response hangs up', { ...STREAMING, ...left(9000) }, 10_000],
  ['it hangs up with a write under way', { ...left(300), ...WRITING }, 10_300],
  ['the caller of a write request hangs up', { phase: 'unattended', disconnectedAt: 300 }, 2100],
  [
    'any caller hangs up, with cancelOnDisconnect',
    { ...left(300), ...WRITING, ...given({ cancelOnDisconnect: true }) },
    300,
  ],
  ['a response has begun', STREAMING, Infinity],
  [
    'a response is cut off',
    { ...STREAMING, phase: 'timedOut', ...given({ streamLimitMs: 5000 }) },
    5100,
  ],
  ['an untrusted client disconnects', { ...left(300), ...UNTRUSTED }, 2100],
  ['it disconnects during a pending write', { ...left(300), ...UNTRUSTED, ...WRITING }, 12_100],
  ['it disconnects from a stream early', { ...STREAMING, ...left(300), ...UNTRUSTED }, 2100],
  ['it disconnects from a stream late', { ...STREAMING, ...left(9000), ...UNTRUSTED }, 10_000],
  [
    'it disconnects, with cancelOnDisconnect',
    { ...left(300), ...UNTRUSTED, ...given({ cancelOnDisconnect: true }) },
    300,
  ],
  [
    'it disconnects from a route with no timeout',
    { ...left(300), ...UNTRUSTED, ...given({ limitMs: Infinity }) },
    10_300,
  ],
  ['the handler has replied', ended(300, true), Infinity],
  ['it has replied after the deadline', ended(3000, true), Infinity],
  ['it has ended a stream', { ...STREAMING, ...ended(60_000, true) }, Infinity],
  ['it has ended a stream that failed', { ...STREAMING, ...ended(60_000, false) }, 70_000],
  ['it has failed', ended(300, false), 2100],
  ['it has failed with a write under way', { ...ended(300, false), ...WRITING }, 12_100],
  ['it has failed after a hang-up', { ...left(300), ...ended(400, false) }, 1300],
  [
    'it has failed with no limit',
    { ...ended(300, false), ...given({ limitMs: Infinity }) },
    Infinity,
  ],
  ['it was refused', { phase: 'refused' }, -Infinity],
])('when %s, its work is stopped as the manual says', (_name, facts, stopsAt) => {
  expect(moments(facts).stopsAt).toBe(stopsAt);
});

test.each<[string, Partial<RequestRecord>, number, number]>([
  ['nothing special', {}, 2100, 2100],
  ['a write under way', WRITING, 2100, 2100],
  ["an outsider's slow body", { bodyMs: 1500 }, 2100, 2100],
  ['a caller who waits for the outcome', { callerMs: 500, callerGraceMs: 3000 }, 600, 3600],
  ['one who waits longer than our grace', { callerMs: 500, callerGraceMs: 60_000 }, 600, 10_600],
  ['one who has hung up', { callerMs: 500, callerGraceMs: 3000, disconnectedAt: 300 }, 600, 600],
])('with %s, it is told and answered on time', (_name, facts, toldAt, answeredAt) => {
  expect(moments(facts)).toMatchObject({ toldAt, answeredAt });
});

test('a begun response is told at its stream limit', () => {
  expect(moments({ ...STREAMING, ...given({ streamLimitMs: 5000 }) }).toldAt).toBe(5100);
});

test.each<[string, Partial<RequestRecord>, number]>([
  ['no write', {}, 0],
  ['a write under way', WRITING, 10_000],
  ['a good reply on its way', STREAMING, 10_000],
  ['a failed reply on its way', { ...STREAMING, replied: false }, 0],
  ['a reply that was sent late', ended(3000, true), Infinity],
  ['a hang-up before its end', { ...left(300), ...ended(400, false) }, 0],
])('with %s, its calls get their grace', (_name, facts, graceMs) => {
  expect(moments(facts).graceMs).toBe(graceMs);
});

test.each<[string, Partial<RequestRecord>, number]>([
  ['a deadline', {}, 12_100],
  ['a write under way', WRITING, 12_100],
  ['a first write that came late', { writeGraceMs: 14_000 }, 16_100],
  ['a hang-up', left(300), 10_300],
])('after %s, a COMMIT and a closing server wait for one grace', (_name, facts, at) => {
  expect(moments(facts)).toMatchObject({ graceEndsAt: at, awaitedUntil: at });
});

test('a closing server waits for one grace after the hang-up of a write with no limit', () => {
  const facts = { phase: 'unattended', disconnectedAt: 300 } as const;
  expect(moments({ ...facts, ...given({ limitMs: Infinity }) }).awaitedUntil).toBe(10_300);
});

test('a write never brings the stop forward, and its grace always ends', () => {
  const ms = fc.nat(20_000);
  const records = fc.tuple(
    fc.record({ callerMs: ms, bodyMs: ms, isCallerTrusted: fc.boolean() }),
    fc.oneof(fc.constant({}), ms.map(left)),
    fc.oneof(
      fc.constant({}),
      ms.map((at) => ended(at, false)),
    ),
  );
  fc.assert(
    fc.property(records, (parts) => {
      const facts = Object.assign({}, ...parts);
      const writing = moments({ ...facts, ...WRITING });
      expect(writing.stopsAt).toBeGreaterThanOrEqual(moments(facts).stopsAt);
      expect(writing.graceEndsAt).toBeGreaterThanOrEqual(writing.stopsAt);
      expect(writing.awaitedUntil).toBeLessThan(Infinity);
    }),
    { seed: 1 },
  );
});
