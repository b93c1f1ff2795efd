// A seeded chaos run on loopback, in two parts. Requests pass through a chain of three services. Then
// pairs of writes go to a service on plain mysql2, which is shut down under load again and again.
//
//   npm run soak -- [--requests 200000] [--pairs 20000] [--seed 1] [--max-seconds N]
//
// A count of 0 leaves its part out. The pairs need MariaDB's programs, and start a server of their own.
//
// With --no-grace, --cancel-on-disconnect or --no-assumed-writes, the services give up a guarantee
// and the run must fail.

import { parseArgs } from 'node:util';
import { progress, report } from './report';
import { soak } from './run';
import { judge } from './verdict';

const { values } = parseArgs({
  options: {
    requests: { type: 'string' },
    pairs: { type: 'string' },
    seed: { type: 'string' },
    'max-seconds': { type: 'string' },
    'no-grace': { type: 'boolean' },
    'cancel-on-disconnect': { type: 'boolean' },
    'no-assumed-writes': { type: 'boolean' },
  },
});

function option(name: keyof typeof values, fallback: number, least: number, most: number): number {
  const value = Number(values[name] ?? fallback);
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  console.error(`--${name} must be a whole number from ${least} to ${most}, not "${values[name]}"`);
  return process.exit(2);
}

async function main(): Promise<void> {
  const requests = option('requests', 200_000, 0, 10_000_000);
  const pairs = option('pairs', 20_000, 0, 1_000_000);
  const seed = option('seed', 1, 1, 2 ** 32 - 1);
  const maxSeconds = option(
    'max-seconds',
    90 + Math.ceil(requests / 100 + pairs / 50),
    1,
    1_000_000,
  );
  const overrides = {
    graceMs: values['no-grace'] ? 0 : undefined,
    cancelOnDisconnect: values['cancel-on-disconnect'],
    assumeWrites: values['no-assumed-writes'] ? false : undefined,
  };
  const interrupt = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => interrupt.abort());

  console.log(`${requests} requests, ${pairs} pairs, seed ${seed}, Node ${process.version}`);
  const options = { seed, requests, pairs, maxSeconds, overrides, signal: interrupt.signal };
  const run = await soak(options, (soFar) => console.log(progress(soFar)));
  const findings = judge(run);
  const failed = [...findings.values()].some(({ faults }) => Object.keys(faults).length > 0);
  process.stdout.write(`${report(run, findings)}\n`, () => process.exit(failed ? 1 : 0));
}

void main();
