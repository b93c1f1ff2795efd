// A job with nothing but deadlines to keep its process alive.

import { setImmediate as turn } from 'node:timers/promises';
import { withDeadline } from '../../../src';

/** Each round starts the next before it ends. */
function rounds(count: number, done: (first: WeakRef<object>) => void, first?: WeakRef<object>) {
  void withDeadline(3_600_000, async (deadline) => {
    await turn();
    if (count > 0) return rounds(count - 1, done, first ?? new WeakRef(deadline));
    gc!();
    done(first!);
  });
}

rounds(10, (first) => {
  console.log(first.deref() ? 'first round held' : 'first round freed');
  setImmediate(() => void withDeadline(100, () => new Promise(() => {})));
});
