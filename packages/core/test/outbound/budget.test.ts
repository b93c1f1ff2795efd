import path from 'node:path';
import fc from 'fast-check';
import { RetryBudget } from '../../src';
import { outputOf } from './peers';

let time = 0;
beforeEach(() => {
  time = 0;
  Object.defineProperty(performance, 'now', { value: () => time, configurable: true });
});
afterEach(() => Reflect.deleteProperty(performance, 'now'));

function record(budget: RetryBudget, calls: number, service = 'a') {
  for (let call = 0; call < calls; call++) budget.recordCall(service);
}

function spendAll(budget: RetryBudget, service = 'a') {
  let retries = 0;
  while (budget.tryRetry(service)) retries++;
  return retries;
}

it.each([
  [{}, 0, 3],
  [{}, 35, 3],
  [{}, 36, 4],
  [{}, 900, 100],
  [{ ratio: 0.29, minRetries: 0 }, 71, 29],
  [{ ratio: 0, minRetries: 0 }, 900, 0],
])('under %j, %d calls earn %d retries', (options, calls, retries) => {
  const budget = new RetryBudget(options);
  record(budget, calls);
  expect(spendAll(budget)).toBe(retries);
  expect(budget.snapshot()).toEqual([{ service: 'a', calls, retries, allowance: retries }]);
});

it('paces saved credit, and forgets it with the window', () => {
  const budget = new RetryBudget();
  record(budget, 9000);
  time = 2000;
  expect(spendAll(budget)).toBe(90);
  time = 3000;
  expect(spendAll(budget)).toBe(91);
  time = 13_000;
  expect(budget.snapshot()).toEqual([]);
  expect(spendAll(budget)).toBe(3);
});

it('keeps services apart, and a busy one among a flood of others', () => {
  const budget = new RetryBudget();
  spendAll(budget);
  for (let other = 0; other < 20_000; other++) {
    expect(other % 1000 === 0 && budget.tryRetry('a')).toBe(false);
    budget.recordCall(`other ${other}`);
  }
  expect(spendAll(budget, 'b')).toBe(3);
  expect(budget.snapshot().length).toBeLessThanOrEqual(5000);
});

it('holds formula and pace against an exact model, and refuses only near them', () => {
  const options = fc.record({
    ratio: fc.constantFrom(0, 0.1, 0.2, 0.5),
    windowMs: fc.constantFrom(500, 3000, 10_000),
    minRetries: fc.nat(5),
  });
  const burst = fc.record({
    gapMs: fc.oneof(fc.nat(60), fc.nat(2500)),
    calls: fc.nat(40),
    asks: fc.nat(8),
  });
  const property = fc.property(
    options,
    fc.array(burst, { maxLength: 50, size: 'max' }),
    (given, bursts) => {
      const { ratio, windowMs, minRetries } = given;
      const budget = new RetryBudget(given);
      const [first, again]: number[][] = [[], []];
      const within = (times: number[], ms: number) => times.filter((at) => time - at < ms).length;
      /** The exact rule, were calls to leave the window early and retries late by the share `blur`. */
      const allows = (blur: number) => {
        const used = (ms: number) => within(again!, ms * (1 + blur)) + 1;
        const calls = (ms: number) => within(first!, ms * (1 - blur));
        const allowed = (ms: number) => Math.max(minRetries, ratio * (calls(ms) + used(ms))) + 1e-6;
        const earned = Math.max(minRetries, (ratio * calls(windowMs)) / (1 - ratio)) + 1e-6;
        const certain = Math.max(minRetries, ratio * calls(windowMs));
        const share = ((blur ? certain : earned) * 1000) / windowMs;
        return used(windowMs) <= allowed(windowMs) && used(1000) <= Math.max(allowed(1000), share);
      };
      for (const { gapMs, calls, asks } of bursts) {
        time += gapMs;
        record(budget, calls);
        first!.push(...Array(calls).fill(time));
        for (let ask = 0; ask < asks; ask++) {
          const [may, must] = [allows(0), allows(1 / 20)];
          const granted = budget.tryRetry('a');
          if (granted ? !may : must) return false;
          if (granted) again!.push(time);
        }
      }
      return true;
    },
  );
  fc.assert(property, { seed: 1, numRuns: 150 });
});

it('stays flat in memory over any number of destinations, and keeps none of their URLs', async () => {
  const { early, late, afterLongUrls } = await outputOf(
    path.join(__dirname, 'programs/destinations.ts'),
  );
  expect(late - early).toBeLessThan(1e6);
  expect(afterLongUrls - early).toBeLessThan(1e6);
}, 60_000);

it.each([
  [{ ratio: 10 }, /ratio .* got 10/],
  [{ windowMs: Infinity }, /windowMs .* got Infinity/],
  [{ minRetries: -1 }, /minRetries .* got -1/],
])('throws for %j', (options, message) => {
  expect(() => new RetryBudget(options)).toThrow(message);
});
