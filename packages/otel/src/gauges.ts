// What is read when metrics are collected.

import type { Attributes, BatchObservableResult, Meter } from '@opentelemetry/api';
import type { BudgetUse } from '../../core/src';
import type { Bottleneck } from '../../core/src/telemetry';

interface Gauge<Subject> {
  /** After `timebound.`. */
  readonly name: string;
  readonly unit: string;
  readonly description: string;
  readonly read: (subject: Subject) => number;
  /** Joins the values of subjects that share their labels. Without it, they add up. */
  readonly combine?: (a: number, b: number) => number;
}

export const BUDGET_GAUGES: Gauge<BudgetUse>[] = [
  {
    name: 'budget.calls',
    unit: '{call}',
    description: "First attempts in the budget's window",
    read: ({ calls }) => calls,
  },
  {
    name: 'budget.retries',
    unit: '{attempt}',
    description: "Retries and hedges in the budget's window",
    read: ({ retries }) => retries,
  },
  {
    name: 'budget.utilization',
    unit: '1',
    description: "The share of the window's allowance of retries that is spent",
    read: ({ retries, allowance }) => (retries === 0 ? 0 : Math.min(retries / allowance, 1)),
    // Services cannot lend each other credit, so the fullest one speaks for a shared label.
    combine: Math.max,
  },
];

export const QUEUE_GAUGES: Gauge<Bottleneck>[] = [
  {
    name: 'queue.waiting',
    unit: '{task}',
    description: 'Work that is waiting for a slot',
    read: ({ waiting }) => waiting,
  },
  {
    name: 'queue.running',
    unit: '{task}',
    description: 'Work that holds a slot',
    read: ({ running }) => running,
  },
  {
    name: 'queue.capacity',
    unit: '{task}',
    description: 'The slots that there are, whether configured or learned; 0 while unlimited',
    read: ({ capacity }) => (capacity === Infinity ? 0 : capacity),
  },
  {
    name: 'queue.overloaded',
    unit: '1',
    description: '1 while the queue sheds, or the door has a limit, and otherwise 0',
    read: ({ overloaded }) => Number(overloaded),
    combine: Math.max,
  },
];

/**
 * Reads `subjects`, each with the labels to report it under, whenever metrics are collected and
 * `isOn` says so.
 *
 * @returns A function that stops it.
 */
export function observe<Subject>(
  meter: Meter,
  gauges: readonly Gauge<Subject>[],
  isOn: () => boolean,
  subjects: () => (readonly [Attributes, Subject])[],
): () => void {
  const instruments = new Map(
    gauges.map((gauge) => {
      const { name, unit, description } = gauge;
      return [meter.createObservableGauge(`timebound.${name}`, { unit, description }), gauge];
    }),
  );
  // An exporter may repeat the last value of a series that is no longer observed, so each one stays.
  const series = new Map<string, { labels: Attributes; members: Subject[] }>();

  function report(result: BatchObservableResult): void {
    if (!isOn()) return;
    for (const [labels, subject] of subjects()) {
      const key = JSON.stringify(labels);
      if (!series.has(key)) series.set(key, { labels, members: [] });
      series.get(key)?.members.push(subject);
    }
    for (const { labels, members } of series.values()) {
      for (const [instrument, { read, combine = add }] of instruments) {
        const value = members.reduce((total, member) => combine(total, read(member)), 0);
        result.observe(instrument, value, labels);
      }
      members.length = 0;
    }
  }

  meter.addBatchObservableCallback(report, [...instruments.keys()]);
  return () => meter.removeBatchObservableCallback(report, [...instruments.keys()]);
}

function add(a: number, b: number): number {
  return a + b;
}
