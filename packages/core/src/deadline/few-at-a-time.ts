// One request may have tens of thousands of queries waiting when its time runs out. Each then costs
// an error, a stack trace and a chain of rejections, and all in one turn would hold up every other
// request for most of a second.

import { setImmediate } from '../support/real-timers';

/** A few tens of milliseconds of a driver's error handling. */
const PER_TURN = 2000;

/** For each owner that has asked in this turn: how often, and what it has left for the next. */
const turns = new Map<object, { asked: number; later: Array<() => void> }>();

/** Calls `fn` now, or in a later turn if `owner` has had its share of this one. Order is kept. */
export function fewAtATime(owner: object, fn: () => void): void {
  let turn = turns.get(owner);
  if (!turn) {
    const { later } = (turn = { asked: 0, later: [] });
    turns.set(owner, turn);
    setImmediate(() => {
      turns.delete(owner);
      for (const next of later) fewAtATime(owner, next);
    });
  }
  if (++turn.asked <= PER_TURN) fn();
  else turn.later.push(fn);
}
