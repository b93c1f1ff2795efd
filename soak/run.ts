import { setTimeout as sleep } from 'node:timers/promises';
import { call } from './caller/caller';
import { Chain } from './chain';
import { type Check, fault, type Findings, noFindings } from './findings';
import { Pairs } from './pairs/pairs';
import { type Plan, planFor } from './plan';
import type { Inspection, Overrides } from './protocol';
import { Store } from './store';

const CALLERS = 64;
const REQUESTS_PER_ROUND = 20_000;
/** Longer than the grace, and the 5 s for which a request may stay stopped after it. */
const SETTLE_MS = 20_000;

export interface Options {
  readonly seed: number;
  readonly requests: number;
  readonly pairs: number;
  readonly maxSeconds: number;
  readonly overrides: Overrides;
  /** Stops the run early. */
  readonly signal: AbortSignal;
}

export interface Run {
  readonly asked: Pick<Options, 'requests' | 'pairs'>;
  readonly caller: Findings;
  readonly pairs: Findings;
  /** Each service at rest, after each round. */
  readonly rounds: Inspection[][];
  /** How long the chain has run. */
  seconds: number;
}

/** Sends the requests in rounds, and lets the chain come to rest after each. Then sends the pairs. */
export async function soak(options: Options, onRound: (run: Run) => void): Promise<Run> {
  const { seed, requests, maxSeconds, overrides, signal } = options;
  const run: Run = {
    asked: { requests, pairs: options.pairs },
    caller: noFindings(),
    pairs: noFindings(),
    rounds: [],
    seconds: 0,
  };
  const startedAt = performance.now();
  let stopped = false;
  let stop!: (check: Check, why: string) => void;
  const cutShort = new Promise<void>((resolve) => {
    stop = (check, why): void => {
      fault(run.caller, check, why);
      stopped = true;
      resolve();
    };
  });
  const chain = new Chain((what) => stop('crash', what));
  const store = new Store(requests, run.caller);
  const pairs = new Pairs(options, run.pairs, (what) => stop('crash', what));
  const timer = setTimeout(stop, maxSeconds * 1000, 'time', `still running after ${maxSeconds} s`);
  signal.addEventListener('abort', () => stop('time', 'interrupted'));

  function* plans(from: number, to: number): Generator<Plan> {
    for (let id = from; id < Math.min(to, requests) && !stopped; id++) yield planFor(seed, id);
  }

  async function playChain(): Promise<void> {
    await chain.start({ seed, requests, overrides, storePort: await store.start() });
    const perRound = Math.min(REQUESTS_PER_ROUND, Math.ceil(requests / 2));
    for (let from = 0; from < requests; from += perRound) {
      const round = plans(from, from + perRound);
      await Promise.all(
        Array.from({ length: CALLERS }, () => call(round, chain.ports, run.caller)),
      );
      run.rounds.push(await atRest(chain, store));
      for (const plan of plans(from, from + perRound)) store.audit(plan);
      run.seconds = (performance.now() - startedAt) / 1000;
      onRound(run);
    }
  }

  async function play(): Promise<void> {
    if (requests > 0) await playChain();
    if (options.pairs > 0 && !stopped) await pairs.play();
  }

  try {
    await Promise.race([play(), cutShort]);
    // Taken now, as stopping the chain cuts off whatever is in flight.
    return structuredClone(run);
  } finally {
    clearTimeout(timer);
    await chain.stop();
    store.stop();
    await pairs.stop();
  }
}

async function atRest(chain: Chain, store: Store): Promise<Inspection[]> {
  // Closing connections any sooner could itself tear a write.
  await store.quiet();
  const giveUpAt = performance.now() + SETTLE_MS;
  const busy = ({ leftovers }: Inspection): boolean => Object.values(leftovers).some((n) => n > 0);
  do {
    store.closeConnections();
    await sleep(50);
  } while ((await chain.inspect('look')).some(busy) && performance.now() < giveUpAt);
  // What one collection finds dead is released by finalisers, for the next to take.
  await chain.inspect('weigh');
  return chain.inspect('weigh');
}
