import type { RequestListener } from 'node:http';
import { deadline } from 'timebound/http';
import { MemoryServer } from '../../lib/in-memory';
import { runWithDeadline } from '../hand-written';

/** Does an operation `count` times. */
export type Batch = (count: number) => Promise<unknown>;

/** Something whose cost is measured, done in each peer's way. */
export interface Operation {
  /** How many take about 2 ms. */
  readonly perTurn: number;
  readonly prepare: (peer: string, variant: string) => Batch | Promise<Batch>;
}

export const LIMIT_MS = 60_000;

/** Short enough to pass while calls are measured: `AbortSignal.timeout` rings though its call is over. */
export const CALL_LIMIT_MS = 1000;

export function inTurn(operation: () => Promise<unknown>): Batch {
  return async (count) => {
    for (let i = 0; i < count; i++) await operation();
  };
}

/** Each batch is the work of one request, served under `peer`'s kind of deadline. */
export function inRequest(peer: string, batch: Batch, limitMs = LIMIT_MS): Batch {
  let count = 0;
  const plain: RequestListener = (_req, res) => void batch(count).then(() => res.end(), fail);
  const listeners: Record<string, () => RequestListener> = {
    timebound: () => deadline({ limitMs }, plain),
    'hand-written': () => (req, res) => runWithDeadline(req, res, limitMs, () => plain(req, res)),
  };
  const server = new MemoryServer(listeners[peer]?.() ?? plain);
  return (asked) => {
    count = asked;
    return server.send(1, limitMs);
  };
}

/** A rejection would not do: timebound keeps those of a request from ending the process. */
export function fail(error: unknown): never {
  console.error(error);
  process.exit(1);
}
