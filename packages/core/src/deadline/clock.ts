import { performance as realClock } from 'node:perf_hooks';

/** The longest delay that a Node timer can hold; a longer one fires at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Whether a test has installed the fake timers of Jest, Vitest or Sinon. */
export function timersAreFake(): boolean {
  return 'clock' in setTimeout;
}

/** Monotonic milliseconds. */
export function now(): number {
  // Fake timers replace the global, but reading it costs a request more than the time itself does.
  return (timersAreFake() ? performance : realClock).now();
}
