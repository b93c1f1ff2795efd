import { Spent } from '../../src/spent/spent';

let spent: Spent;
beforeEach(() => {
  jest.useFakeTimers();
  spent = new Spent();
});
afterEach(() => void jest.useRealTimers());

const pass = (ms: number) => jest.advanceTimersByTime(ms);
const listed = () => spent.list().map(({ name, ms }) => `${name} ${ms}`);

function work(name: string, ms: number) {
  spent.begin(name);
  pass(ms);
  spent.end(name);
}

it('lists the largest first, with work in flight, and without the pauses between', () => {
  work('auth', 30);
  pass(1000);
  work('auth', 20);
  work('cache', 0);
  spent.add('queue', 7.4);
  spent.begin('postgres');
  pass(400);
  expect(listed()).toEqual(['postgres 400', 'auth 50', 'queue 7']);
});

it('counts parallel work under one name once', () => {
  spent.begin('stock');
  pass(10);
  work('stock', 100);
  pass(10);
  spent.end('stock');
  pass(500);
  expect(listed()).toEqual(['stock 120']);
});

it('ignores an end that nothing began', () => {
  spent.end('stock');
  work('stock', 10);
  spent.end('stock');
  work('stock', 10);
  expect(listed()).toEqual(['stock 20']);
});

it('stays small over any number of names, and keeps the slowest and those in flight', () => {
  spent.begin('hung');
  for (let index = 0; index < 2000; index++) work(`host${index}`, index === 900 ? 50 : 1);
  expect(listed().slice(0, 2)).toEqual(['hung 2049', 'host900 50']);
  expect(listed()).toHaveLength(10);
  expect((spent as any).entries.size).toBeLessThanOrEqual(32);
});

describe("a callee's account", () => {
  const postgres = (ms: number) => ({ spent: [{ name: 'postgres', ms }], ranOut: undefined });
  const ranOut = (service: string) => ({ service, limit: 'local', limitMs: 300 }) as const;

  it('adds up over attempts made one after another', () => {
    spent.merge('stock', postgres(200));
    pass(250);
    spent.merge('stock', postgres(200));
    expect(listed()).toEqual(['stock > postgres 400']);
  });

  it('counts once for calls made in parallel', () => {
    for (const ms of [50, 200, 200]) spent.merge('stock', postgres(ms));
    expect(listed()).toEqual(['stock > postgres 200']);
  });

  it.each([
    ['', 'orders'],
    ['stock', 'orders > stock'],
  ])('names the service whose limit ran out (%j)', (service, expected) => {
    spent.merge('orders', { spent: [], ranOut: ranOut(service) });
    spent.merge('auth', postgres(1));
    expect(spent.calleeLimit).toEqual(ranOut(expected));
  });

  it.each([
    [undefined, 'stock'],
    [{ kind: 'caller', ms: 900 }, 'stock'],
    [{ kind: 'local', ms: Infinity }, 'stock'],
    [{ kind: 'local', ms: 300 }, ''],
  ] as const)('passes its limit on, unless one of our own ran out (%j)', (limit, service) => {
    spent.merge('stock', { spent: [], ranOut: ranOut('') });
    expect(spent.account(limit).ranOut).toEqual(ranOut(service));
  });
});
