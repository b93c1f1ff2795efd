// A busy machine may take the core away for longer than a test's deadline. So these tests run on a
// clock that moves only a little with each turn of the event loop, and otherwise is the real one.
// Loopback delivers within a turn, so what happens before a limit does not depend on the load.

import { afterTest, holdLoop, until } from './servers';

const MOST_MS_PER_TURN = 8;

const realNow = performance.now.bind(performance);
let turnedAt = 0;
let heldAt: number | undefined;

/** Makes it `performance.now()`, which is timebound's clock, until the test ends. */
export function steadyClock() {
  let lostMs = 0;
  heldAt = undefined;
  turnedAt = realNow();
  const timer = setInterval(() => {
    const time = realNow();
    lostMs += Math.max(time - turnedAt - MOST_MS_PER_TURN, 0);
    turnedAt = time;
  }, 1);
  const value = () => heldAt ?? Math.min(realNow(), turnedAt + MOST_MS_PER_TURN) - lostMs;
  Object.defineProperty(performance, 'now', { value, configurable: true, writable: true });
  const [real, stop] = [performance, clearInterval];
  afterTest(() => (stop(timer), Reflect.deleteProperty(real, 'now')));
}

/**
 * Stops the clock at `time`, or lets it go on. A spy would not do: Jest puts back what it replaced
 * when the file ends, and later files would get this clock, stopped for good.
 */
export function holdClock(time: number | undefined) {
  heldAt = time;
}

/** Resolves once `ms` have passed on timebound's clock, whichever that is. */
export async function pass(ms: number) {
  const dueAt = performance.now() + ms;
  await until(() => performance.now() >= dueAt, Infinity);
}

/** Keeps the event loop from turning, and lets that count. */
export function stall(ms: number) {
  holdLoop(ms);
  turnedAt = realNow();
}
