// A function that returns at once, under a limit of its own.

import { retry, withDeadline } from 'timebound';
import { runWithin } from '../hand-written';
import { type Batch, inTurn, LIMIT_MS, type Operation } from './operation';

type Within = (ms: number, work: () => Promise<unknown>) => Promise<unknown>;

const WAYS: Record<string, Within> = {
  bare: (_ms, work) => work(),
  'hand-written': runWithin,
  timebound: withDeadline,
};

const work = (): Promise<void> => Promise.resolve();

function stepBeside(pending: number): Operation {
  return {
    perTurn: 500,
    prepare(peer): Batch {
      const within = WAYS[peer] as Within;
      for (let i = 0; i < pending; i++) {
        void within(10 * LIMIT_MS + ((i * 7919) % pending), () => new Promise(() => {}));
      }
      return inTurn(() => within(LIMIT_MS, work));
    },
  };
}

export const step = stepBeside(0);

export const stepInCrowd = stepBeside(100_000);

export const retried: Operation = {
  perTurn: 100,
  async prepare(peer): Promise<Batch> {
    if (peer === 'bare') return inTurn(work);
    const options = { service: 'queue', timeoutMs: LIMIT_MS, retryOn: (): boolean => true };
    if (peer === 'timebound') return inTurn(() => retry(work, options));
    const cockatiel = await import('cockatiel');
    const policy = cockatiel.wrap(
      cockatiel.retry(cockatiel.handleAll, { maxAttempts: 2 }),
      cockatiel.timeout(LIMIT_MS, cockatiel.TimeoutStrategy.Aggressive),
    );
    return inTurn(() => policy.execute(work));
  },
};
