// Measures differences of a microsecond or two, on a machine whose speed changes by more than that
// from one second to the next.
//
// - Each peer has a process of its own, since an AsyncLocalStorage taxes all the code beside it.
// - They share one core and take turns of about 2 ms, so whatever slows one slows them all.
// - V8 is kept to one thread, so compiling and collecting are paid for in the turn that caused them.
// - Two processes with the same code still differ by about 2%. So the measurement is repeated with
//   new ones, and the spread between those sets gives the error.

import { type ChildProcess, execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import type { Job, Turn } from '../workers/cpu';

/** Microseconds of CPU per operation for each peer, in one set of processes. */
export type Sample = Readonly<Record<string, number>>;

class Process {
  private readonly child: ChildProcess;
  private readonly exited: Promise<never>;

  constructor(job: Job) {
    this.child = fork(join(__dirname, '../workers/cpu'), [JSON.stringify(job)], {
      execArgv: ['--single-threaded'],
      env: { ...process.env, NODE_ENV: 'production' },
    });
    this.exited = once(this.child, 'exit').then(() => Promise.reject(new Error('A worker exited')));
    this.exited.catch(() => {});
  }

  /** It warms up on any core, and then moves to the one that all share. */
  async ready(): Promise<void> {
    await this.answer();
    execFileSync('taskset', ['-pc', String(availableParallelism() - 1), String(this.child.pid)]);
  }

  private async answer(): Promise<number> {
    const [answer] = (await Promise.race([once(this.child, 'message'), this.exited])) as [number];
    return answer;
  }

  take(turn: Turn): Promise<number> {
    this.child.send(turn);
    return this.answer();
  }

  async stop(): Promise<void> {
    this.child.kill('SIGKILL');
    await this.exited.catch(() => {});
  }
}

export interface Method {
  /** The turns of each peer. An operation that leaves much to the major collector needs more. */
  readonly rounds?: number;
  /** Whether the peers share a process, which only those that leave no trace may. */
  readonly together?: boolean;
  /** How long they take turns before any counts, so that timers ring at the pace at which they are set. */
  readonly settleMs?: number;
}

export async function sample(job: Job, method: Method = {}): Promise<Sample> {
  const { rounds = 400, together, settleMs = 0 } = method;
  const { peers } = job;
  const processes = (together ? [peers] : peers.map((peer) => [peer])).map(
    (own) => new Process({ ...job, peers: own }),
  );
  try {
    await Promise.all(processes.map((one) => one.ready()));
    const take = (peer: string, index: number): Promise<number> =>
      (processes[together ? 0 : index] as Process).take({ peer });
    for (const until = performance.now() + settleMs; performance.now() < until;) {
      for (const [index, peer] of peers.entries()) await take(peer, index);
    }
    const totals = Object.fromEntries(peers.map((peer) => [peer, 0]));
    for (let round = 0; round < rounds; round++) {
      for (const [index, peer] of peers.entries()) {
        totals[peer] = (totals[peer] as number) + (await take(peer, index)) / rounds;
      }
    }
    return totals;
  } finally {
    await Promise.all(processes.map((one) => one.stop()));
  }
}

export function mean(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

/** The ratio of the means of paired figures, and twice its standard error. */
export function ratioOf(ours: number[], theirs: number[]): { ratio: number; '±': number } {
  const ratio = mean(ours) / mean(theirs);
  const variance = mean(ours.map((one, set) => (one - ratio * (theirs[set] as number)) ** 2));
  return { ratio, '±': (2 * Math.sqrt(variance / (ours.length - 1))) / Math.abs(mean(theirs)) };
}
