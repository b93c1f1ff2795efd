// A trial mostly waits, so several run at once, in a heat. They set up together and then wait for
// each other, so that no process starts while another is being measured.

import { monitorEventLoopDelay } from 'node:perf_hooks';
import { undisturbed } from './stats';

export interface Trial<Outcome> {
  /** The requests that it sends each second. */
  readonly perSecond: number;
  /** Sets up, awaits `ready()`, and then measures. */
  run(ready: () => Promise<void>): Promise<Outcome>;
}

/** Small enough that an overloaded event loop runs alone: a neighbour costs it several points. */
const MAX_PER_SECOND = 1100;
const MAX_TRIALS = 12;

/** Clients that are kept waiting for longer than this spoil the figures. */
const MAX_LAG_MS = 50;

async function runHeat<Outcome>(heat: readonly Trial<Outcome>[]): Promise<Outcome[]> {
  const lag = monitorEventLoopDelay();
  let missing = heat.length;
  let begin = (): void => {};
  const begun = new Promise<void>((resolve) => (begin = resolve));
  const ready = (): Promise<void> => {
    if (--missing === 0) {
      lag.enable();
      begin();
    }
    return begun;
  };
  const outcomes = await Promise.all(heat.map((trial) => trial.run(ready)));
  lag.disable();
  const lagMs = Math.round(lag.max / 1e6);
  if (lagMs > MAX_LAG_MS)
    console.warn(`  (the machine is busy: clients were up to ${lagMs} ms late)`);
  return outcomes;
}

/** The outcome of each trial, in order. */
export async function* inHeats<Outcome>(
  trials: readonly Trial<Outcome>[],
): AsyncGenerator<Outcome, void> {
  const waiting = [...trials];
  while (waiting.length > 0) {
    let perSecond = 0;
    const over = waiting.findIndex((trial) => (perSecond += trial.perSecond) > MAX_PER_SECOND);
    const size = over < 0 ? MAX_TRIALS : Math.min(Math.max(over, 1), MAX_TRIALS);
    const heat = waiting.splice(0, size);
    yield* await undisturbed(() => runHeat(heat));
  }
}
