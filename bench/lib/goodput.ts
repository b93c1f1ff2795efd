import type { PickPath, Result } from './load';
import { stepsOf } from './work';

/** The 200s that reached their clients in time, from `fromMs` to `toMs` of a run. */
export function answered(results: readonly Result[], fromMs: number, toMs: number): Result[] {
  return results.filter(({ status, atMs, latencyMs }) => {
    return status === 200 && atMs + latencyMs >= fromMs && atMs + latencyMs < toMs;
  });
}

/** How long these requests hold the loop or the dependency. */
function busyMs(paths: readonly string[]): number {
  const steps = paths.flatMap(stepsOf).filter(({ kind }) => kind !== 'io');
  return steps.reduce((sum, { ms, times }) => sum + ms * times, 0);
}

/**
 * What was answered, as a percentage of `capacity` requests a second as `pick` draws them. An answer
 * counts for the work that it took, or a run that happened to serve cheap requests would look better.
 */
export function shareOfCapacity(
  results: readonly Result[],
  [fromMs, toMs]: readonly [number, number],
  capacity: number,
  pick: PickPath,
): number {
  const usualMs = busyMs(Array.from({ length: 1000 }, (_, i) => pick(i / 1000))) / 1000;
  const doneMs = busyMs(answered(results, fromMs, toMs).map(({ path }) => path));
  return (100 * doneMs) / ((usualMs * capacity * (toMs - fromMs)) / 1000);
}

/** The requests sent from `fromMs` on that got no 200 in time. */
export function lost(results: readonly Result[], fromMs = 0): Result[] {
  return results.filter(({ status, atMs }) => status !== 200 && atMs >= fromMs);
}
