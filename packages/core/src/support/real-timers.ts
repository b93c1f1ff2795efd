import * as timers from 'node:timers';

/** Taken now, before a test can fake them: what waits for a turn of the real loop would hang it. */
export const { setImmediate, setTimeout, setInterval, clearInterval } = timers;
