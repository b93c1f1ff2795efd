// Writes to SQLite or a file use no socket, but the kernel counts the blocks that a process dirties.
// The count covers all threads and native code, and excludes pipes and tmpfs. It excludes reads
// too, except that some file systems count the update of a file's access time.
//
// A write to a page that is already dirty is not counted, and Linux keeps a page dirty for up to
// 35 s by default. So a write that was counted before a handler started is evidence for it too.
//
// Time is measured in sampling intervals, so fake timers and clocks have no effect on it.

import { AsyncResource } from 'node:async_hooks';
import { processWide } from '../support/process-wide';
import { setInterval } from '../support/real-timers';

const SAMPLE_INTERVAL_MS = 5000;
const LOOK_BACK_INTERVALS = 60_000 / SAMPLE_INTERVAL_MS;

const state = processWide('diskWrites', () => ({
  /** The latest sample of `fsWrite`; `undefined` until the first request starts. */
  blockCount: undefined as number | undefined,
  intervalIndex: 0,
  /** The index of the latest interval in which `fsWrite` was found to have grown. */
  lastWriteIndex: -Infinity,
}));

/** Bound now: the timer outlives a Jest environment, whose `process` is then torn down. */
const getResourceUsage = process.resourceUsage.bind(process);

/** Bound to the async context of the import, so that the timer retains no request's stores. */
const startSampling = AsyncResource.bind((): void => {
  state.blockCount = getResourceUsage().fsWrite;
  setInterval(() => {
    sampleBlockCount();
    state.intervalIndex++;
  }, SAMPLE_INTERVAL_MS).unref();
});

/** Call when a request starts. Writes before the first call are start-up work, and never count. */
export function watchDiskWrites(): void {
  if (state.blockCount === undefined) startSampling();
}

/** The index of the interval that contains the time one minute ago. */
export function getLookBackIndex(): number {
  return state.intervalIndex - LOOK_BACK_INTERVALS;
}

/**
 * Whether the process has written to disk in or after the interval `intervalIndex`. A negative result
 * always comes from a new sample, because a synchronous write can directly precede the call.
 */
export function hasDiskWriteSince(intervalIndex: number): boolean {
  if (state.lastWriteIndex < intervalIndex) sampleBlockCount();
  return state.lastWriteIndex >= intervalIndex;
}

/** Whether the process has written to disk since its first request started. */
export function hasAnyDiskWrite(): boolean {
  return hasDiskWriteSince(0);
}

function sampleBlockCount(): void {
  if (state.blockCount === undefined) return;
  const { fsWrite } = getResourceUsage();
  if (fsWrite > state.blockCount) state.lastWriteIndex = state.intervalIndex;
  state.blockCount = fsWrite;
}
