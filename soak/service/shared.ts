// Work that requests share, written as it would be by someone who never thought of whose deadline
// it runs under. It may fail when the time of the request that it is for runs out, and only then.

import fastq from 'fastq';
import { BURST } from '../plan';
import { callStore } from './calls';
import { accuse, note } from './record';
import type { Visit } from './visit';

const CACHE_KEYS = 4;
/** Long enough for the caller who started a fill to leave during it. */
const LEAST_FILL_MS = 200;
const QUEUE_CONCURRENCY = 1;
/** How long work is sure to outlive the caller of its request. */
const HANG_UP_GRACE_MS = 1000;

const fills = new Map<number, Promise<void>>();

/** It starts each job in the context of the one that has just ended. */
const queue = fastq((visit: Visit, done: (error: Error | null) => void) => {
  read(visit, visit.step.storeMs % 20).then(() => done(null), done);
}, QUEUE_CONCURRENCY);

/** Fills a cache entry, or waits for the request that is filling it. */
export function sharePromise(visit: Visit): Promise<void> {
  const key = Math.floor(visit.plan.id / BURST) % CACHE_KEYS;
  let fill = fills.get(key);
  if (fill) note('shared promise joined');
  else {
    fill = read(visit, LEAST_FILL_MS + visit.step.storeMs).finally(() => fills.delete(key));
    fills.set(key, fill);
  }
  return fill;
}

export function shareQueue(visit: Visit): Promise<void> {
  if (queue.running() === QUEUE_CONCURRENCY) note('shared queue waited for');
  return new Promise((resolve, reject) =>
    queue.push(visit, (error) => (error ? reject(error) : resolve())),
  );
}

async function read(visit: Visit, ms: number): Promise<void> {
  try {
    await callStore(visit.step.client, ms);
    if (visit.req.socket.destroyed) note('shared work outlived a hang-up');
  } catch (error) {
    const excused = visit.isOutOfTime() || visit.elapsedMs() >= HANG_UP_GRACE_MS;
    if (!excused) accuse('shared', `request ${visit.plan.id}: ${String(error)}`);
    throw error;
  }
}
