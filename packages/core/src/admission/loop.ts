// The event loop itself. Only its clock follows fake timers: a request that is waiting for a turn
// of the real loop would hang a user's test if the turn were fake.

import { performance } from 'node:perf_hooks';
import { nextTick } from 'node:process';
import { now } from '../deadline/clock';
import { setImmediate, setTimeout } from '../support/real-timers';

/** What admission needs from the event loop. */
export interface Loop {
  now(): number;
  /** The total time for which the loop has had nothing to do. */
  idleMs(): number;
  /** Calls `fn` at the end of a turn, after the loop has looked at its sockets. */
  afterPoll(fn: () => void): void;
  /** Calls `fn` within this turn, once the pending ticks and promises have run. */
  afterPromises(fn: () => void): void;
  after(ms: number, fn: () => void): void;
}

const { nodeTiming } = performance;
const tick = nextTick;

export const eventLoop: Loop = {
  now,
  idleMs: () => nodeTiming.idleTime,
  afterPoll: (fn) => void setImmediate(fn),
  afterPromises: (fn) => void Promise.resolve(fn).then(tick),
  after: (ms, fn) => void setTimeout(fn, ms),
};
