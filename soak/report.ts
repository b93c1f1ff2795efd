import { type Check, CHECKS, type Findings } from './findings';
import { SERVICES } from './plan';
import type { Run } from './run';
import { heapBytes, retryUse } from './verdict';

export function progress(run: Run): string {
  const heaps = SERVICES.map((_name, hop) => mebibytes(heapBytes(run, hop).at(-1) as number));
  return `${run.caller.seen.request} requests, ${run.seconds.toFixed(1)} s, heaps ${heaps.join(' ')} MiB`;
}

export function report(run: Run, findings: Map<string, Findings>): string {
  const budgets = retryUse(run).map(
    ({ name, calls, retries, allowed }) =>
      `${name}: ${calls} calls, ${retries} retries of ${allowed} allowed`,
  );
  const verdicts = checksMade(run).flatMap((check) => verdict(check, findings));
  return ['', ...observations(findings), '', ...budgets, '', ...verdicts].join('\n');
}

/** A check of a part that was left out must not be shown as passed. */
function checksMade({ asked }: Run): Check[] {
  const ofBoth: Check[] = ['crash', 'post', 'chaos', 'time'];
  const ofPairs: Check[] = ['pair', 'shutdown'];
  return (Object.keys(CHECKS) as Check[]).filter(
    (check) =>
      ofBoth.includes(check) || (ofPairs.includes(check) ? asked.pairs : asked.requests) > 0,
  );
}

function observations(findings: Map<string, Findings>): string[] {
  const names = ['caller', ...SERVICES, 'pairs'];
  const columns = names.map((name) => findings.get(name)?.seen ?? {});
  const row = (label: string, cells: (string | number)[]): string =>
    (label.padEnd(30) + cells.map((cell) => String(cell).padStart(10)).join('')).trimEnd();
  const counts = (kind: string): (string | number)[] => columns.map((seen) => seen[kind] ?? '');
  const kinds = new Set(columns.flatMap((seen) => Object.keys(seen).sort()));
  return [row('observed', names), ...[...kinds].map((kind) => row(kind, counts(kind)))];
}

function verdict(check: Check, findings: Map<string, Findings>): string[] {
  const details = [...findings].flatMap(([name, { faults }]) => {
    const found = faults[check];
    return found ? `       ${name}, ${found.count} in all: ${found.examples.join('; ')}` : [];
  });
  return [`${details.length > 0 ? 'FAIL' : 'ok  '} ${CHECKS[check]}`, ...details];
}

function mebibytes(bytes: number): string {
  return (bytes / 2 ** 20).toFixed(1);
}
