import { MAX_TIMER_MS } from '../deadline/clock';

/** A limit as Node's options take it: a whole number, and 0 (none) if no timer can hold it. */
export function toNodeTimeout(limitMs: number): number {
  return limitMs > MAX_TIMER_MS ? 0 : Math.ceil(limitMs);
}

/** The same, for the options in which 0 would bring back a default of Node's. */
export function toNonZeroTimeout(limitMs: number): number {
  return toNodeTimeout(limitMs) || MAX_TIMER_MS;
}

/** How often to check a limit that is polled: it fires about 5% late, and a second at most. */
export function checkIntervalMs(limitMs: number): number {
  return Math.min(Math.max(Math.floor(limitMs / 20), 5), 1000);
}
