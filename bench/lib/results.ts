// The latest saved run of each suite.

import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import type { Row } from './suite';

export interface Results {
  readonly machine: string;
  readonly unit: string;
  readonly rows: Row[];
}

const RESULTS_DIRECTORY = 'bench/results';

function getResultsPath(suite: string): string {
  return `${RESULTS_DIRECTORY}/${suite}.json`;
}

export function load(suite: string): Results | undefined {
  const file = getResultsPath(suite);
  return existsSync(file) ? (JSON.parse(readFileSync(file, 'utf8')) as Results) : undefined;
}

function keyOf({ name, framework, unit }: Row): string {
  return JSON.stringify([name, framework, unit]);
}

/** The saved rows of a suite, with `rows` in the place of those that they measure again. */
export function merged(suite: string, rows: Row[]): Row[] {
  const saved = load(suite)?.rows ?? [];
  return [...new Map([...saved, ...rows].map((row) => [keyOf(row), row])).values()];
}

export function save(suite: string, unit: string, rows: Row[]): void {
  const machine = `Node ${process.version}, ${process.platform} ${process.arch}, ${availableParallelism()} cores`;
  const results: Results = { machine, unit, rows };
  const json = JSON.stringify(
    results,
    (_key, value: unknown) => (typeof value === 'number' ? round(value) : value),
    1,
  );
  mkdirSync(RESULTS_DIRECTORY, { recursive: true });
  writeFileSync(getResultsPath(suite), `${json}\n`);
}

/** To three digits, which is more than the noise leaves. */
export function round(value: number): number {
  return Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3));
}
