// Repeats one operation for a turn when asked, and answers with the CPU time of each in microseconds.

import { performance } from 'node:perf_hooks';
import type { Batch, Operation } from '../peers/operations/operation';

export interface Job {
  /** A file in peers/operations, and one of its exports. */
  readonly operation: readonly [file: string, name: string];
  readonly peers: readonly string[];
  /** Handed to the operation: a framework, say, or where its server listens. */
  readonly variant?: string;
}

export interface Turn {
  readonly peer: string;
}

/** The compiler has settled by then. After 5,000 calls, compiling is still half of their cost. */
const WARM_UP_TURNS = 300;
const WARM_UP_OPERATIONS = 40_000;

// A healthy server's loop rests between requests. One that is being measured never does, and would
// be taken for overloaded, so it says that it has.
Object.defineProperty(performance.nodeTiming, 'idleTime', { get: () => performance.now() });

async function main({ operation: [file, name], peers, variant = '' }: Job): Promise<void> {
  const operations = (await import(`../peers/operations/${file}.js`)) as Record<string, Operation>;
  const { perTurn, prepare } = operations[name] as Operation;
  const batches = new Map<string, Batch>();
  for (const peer of peers) batches.set(peer, await prepare(peer, variant));
  for (let turn = 0; turn < WARM_UP_TURNS || turn * perTurn < WARM_UP_OPERATIONS; turn++) {
    for (const batch of batches.values()) await batch(perTurn);
  }

  // Counted from the last answer on, so that a collection between two turns is not lost.
  let before = process.cpuUsage();
  process.on('message', ({ peer }: Turn) => {
    void (batches.get(peer) as Batch)(perTurn).then(() => {
      const { user, system } = process.cpuUsage(before);
      before = process.cpuUsage();
      process.send?.((user + system) / perTurn);
    });
  });
  process.send?.(0);
}

process.once('disconnect', () => process.exit());
void main(JSON.parse(process.argv[2] as string) as Job);
