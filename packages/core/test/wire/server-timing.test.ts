import fc from 'fast-check';
import { readServerTiming, writeServerTiming } from '../../src/wire/server-timing';

const SEEDED = { seed: 12, numRuns: 300 };

// The grammar of the W3C's Server Timing, with RFC 9110's token and quoted-string.
const TOKEN = "[!#$%&'*+.^_`|~\\w-]+";
const QUOTED = '"[\\t !#-[\\]-~]*"';
const METRIC = `${TOKEN}(;${TOKEN}=(${TOKEN}|${QUOTED}))*`;
const GRAMMAR = new RegExp(`^(${METRIC}(, ${METRIC})*)?$`);

const only = (name: string, ms = 5) => ({ spent: [{ name, ms }], ranOut: undefined });
const fragments = (...parts: string[]) =>
  fc
    .array(fc.oneof(fc.constantFrom(...parts), fc.string({ unit: 'binary' })), { maxLength: 40 })
    .map((chosen) => chosen.join(''));
const accounts = (name: fc.Arbitrary<string>, maxLength: number) =>
  fc.record({
    spent: fc.array(fc.record({ name, ms: fc.nat() }), { minLength: 1, maxLength }),
    ranOut: fc.option(
      fc.record({ service: name, limit: fc.constant('local' as const), limitMs: fc.nat() }),
      { nil: undefined },
    ),
  });

it('writes the limit and then the list', () => {
  const ranOut = { service: '', limit: 'local', limitMs: 299.6 } as const;
  expect(writeServerTiming(undefined, { ...only('http://[::1]:80 > postgres'), ranOut })).toBe(
    'timebound-limit;dur=300;kind=local, timebound;dur=5;desc="http://[::1]:80 > postgres"',
  );
});

it("keeps other people's metrics, and replaces or removes ours", () => {
  const current = ['cdn;desc="a, timebound;dur=1"', 'timebound;dur=9;desc=old, miss'];
  const others = 'cdn;desc="a, timebound;dur=1", miss';
  expect(writeServerTiming(current, only('new'))).toBe(`timebound;dur=5;desc="new", ${others}`);
  expect(writeServerTiming(current, undefined)).toBe(others);
});

it.each([
  ['db;dur=53, timebound;dur=5;desc=redis, app;dur=47.2', 'redis'],
  [['miss', 'timebound ; DESC = "re\\dis" ; Dur = 4.6 ; other=1'], 'redis'],
  ['timebound;dur=5;dur=9;desc=redis;desc=other', 'redis'],
  ['timebound;dur=5;desc="<b>a,b;c=\\"</b>"', '_b_a_b_c____b_'],
  ['timebound;dur=5;desc="https://u:p@host/path?q"', 'https://u:p_host_path_q'],
  [`timebound;dur=5;desc=${'x'.repeat(5000)}`, 'x'.repeat(100)],
  ['timebound;dur=5;desc="a > b > c > d > e > f > g > h"', 'a > ... > e > f > g > h'],
])('reads a name (%#)', (header, name) => {
  expect(readServerTiming(header)).toEqual(only(name));
});

it.each([
  undefined,
  'db;dur=53;desc=postgres',
  'cdn;desc="x, timebound;dur=5;desc=redis"',
  'timebound;dur=5',
  'timebound-limit;dur=5;kind=caller',
  'timebound-limit;dur=5;kind=constructor',
  ...['', '-1', '1e3', 'NaN', '9'.repeat(400)].map((dur) => `timebound;desc=a;dur=${dur}`),
])('finds no account (%#)', (header) => {
  expect(readServerTiming(header)).toBeUndefined();
});

it('reads at most ten entries', () => {
  expect(readServerTiming('timebound;dur=1;desc=a,'.repeat(500))?.spent).toHaveLength(10);
});

it('reads back what it wrote, whatever else the header held', () => {
  const name = fc.stringMatching(/^(http:\/\/)?[a-z.]{1,12}(:\d{1,4})?( > [a-z]{1,8}){0,3}$/);
  fc.assert(
    fc.property(accounts(name, 8), fragments('"', ',', ';', 'db'), (account, current) => {
      expect(readServerTiming(writeServerTiming(current, account))).toEqual(account);
    }),
    SEEDED,
  );
});

it('writes a valid header of at most 1,024 characters, whatever the names', () => {
  fc.assert(
    fc.property(accounts(fragments(' > ', '"', '\\', '\r\n', 'x'.repeat(90)), 20), (account) => {
      const header = writeServerTiming(undefined, account);
      expect(header).toMatch(GRAMMAR);
      expect(header.length).toBeLessThanOrEqual(1024);
    }),
    SEEDED,
  );
});

it('reads only clean, bounded names from any text', () => {
  const text = fragments(',timebound;dur=1;desc="', ' > ', '"', '\\', ';', '<', 'x'.repeat(90));
  fc.assert(
    fc.property(text, (rest) => {
      const { spent } = readServerTiming(`timebound;dur=1;desc="a${rest}`)!;
      for (const { name } of spent) {
        expect(name).toMatch(/^[\w .:/[\]-]{0,100}( > [\w .:/[\]-]{0,100}){0,5}$/);
      }
    }),
    SEEDED,
  );
});
