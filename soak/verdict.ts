// The checks that need the whole run in view. The others are made as each request passes.

import { fault, type Findings, noFindings } from './findings';
import { SERVICES } from './plan';
import type { Run } from './run';

/** Room for compiled code and caches. Over the long run it comes to 18 bytes a request. */
const HEAP_SLACK_BYTES = 3 * 2 ** 20;
const BUDGET = { ratio: 0.1, minRetries: 3, windowSeconds: 10 };

/** A run in which one of these never happened has not shown what it claims. */
const CHAOS = [
  'reply 200',
  'reply 504',
  'delay',
  'failure',
  'reset',
  'stream',
  'POST',
  'stalled body',
  'stalled upload',
  'unawaited call',
  'callback in a foreign context',
  'whole transfer',
  'write after the deadline',
  'write after a hang-up',
  'shared promise joined',
  'shared queue waited for',
  'shared work outlived a hang-up',
  'call by axios',
  'call by fetch',
  'deadline checked',
  'repeat received',
  'header.invalid',
  'request.disconnected',
  'request.expired: arrival',
  'request.expired: running',
  'request.overran',
  'request.lateWrite',
  'rejection.unhandled',
  'call.refused',
  'call.expired',
  'retry.sent',
  'retry.refused: unsafe',
  'retry.refused: budget',
];

const CHAOS_OF_PAIRS = [
  'reply 200',
  'reply 504',
  'whole pair',
  'shutdown under load',
  'payment after the deadline',
  'payment after a hang-up',
  'payment during a shutdown',
  'wait for a connection',
];

/** The findings of the caller, of each service and of the run as a whole, by name. */
export function judge(run: Run): Map<string, Findings> {
  const all = new Map([['caller', run.caller]]);
  const whole = noFindings();
  run.rounds.at(-1)?.forEach(({ findings, leftovers }, hop) => {
    const name = SERVICES[hop] as string;
    all.set(name, findings);
    for (const kind of ['timers', 'sockets', 'listeners'] as const) {
      if (leftovers[kind] > 0) fault(whole, kind, `${name} holds ${leftovers[kind]}`);
    }
    const heap = heapBytes(run, hop);
    const growth = (heap.at(-1) as number) - (heap[0] as number);
    if (growth > HEAP_SLACK_BYTES) fault(whole, 'heap', `${name} grew by ${growth} bytes`);
  });
  for (const { name, retries, allowed } of retryUse(run)) {
    if (retries > allowed) fault(whole, 'budget', `${name} sent ${retries}, allowed ${allowed}`);
  }
  for (const kind of run.asked.requests > 0 ? CHAOS : []) {
    if (![...all.values()].some(({ seen }) => seen[kind])) fault(whole, 'chaos', `no ${kind}`);
  }
  for (const kind of run.asked.pairs > 0 ? CHAOS_OF_PAIRS : []) {
    if (!run.pairs.seen[kind]) fault(whole, 'chaos', `no ${kind} among the pairs`);
  }
  return all.set('pairs', run.pairs).set('run', whole);
}

export function heapBytes({ rounds }: Run, hop: number): number[] {
  return rounds.map((round) => round[hop]?.heapBytes as number);
}

export interface RetryUse {
  readonly name: string;
  readonly calls: number;
  /** Counted by the callee, so that timebound is not its own witness. Hedges are among them. */
  readonly retries: number;
  readonly allowed: number;
}

export function retryUse({ rounds, seconds }: Run): RetryUse[] {
  const services = rounds.at(-1);
  if (!services) return [];
  const count = (hop: number, what: string): number => services[hop]?.findings.seen[what] ?? 0;
  const floor = BUDGET.minRetries * Math.ceil(seconds / BUDGET.windowSeconds);
  return SERVICES.slice(0, -1).map((name, hop) => {
    const made = count(hop, 'call by axios') + count(hop, 'call by fetch');
    const calls = made - count(hop, 'call.refused');
    const allowed = Math.floor((BUDGET.ratio * calls + floor) / (1 - BUDGET.ratio));
    return { name, calls, retries: count(hop + 1, 'repeat received'), allowed };
  });
}
