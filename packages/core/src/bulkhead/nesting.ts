// A function that holds a slot may ask the same bulkhead for another. If it waits for that one, and
// every slot is held by such a function, none is freed. Whether it waits cannot be seen, and letting
// the inner one run regardless would break `max`. So a long nested wait is reported, and is left for
// its deadline to end. That deadline still counts if the outer function has outlived it.

import { AsyncLocalStorage } from 'node:async_hooks';
import { Alarm } from '../deadline/alarm';
import { now } from '../deadline/clock';
import { context, isExemptFromDeadline } from '../deadline/context';
import { governing } from '../deadline/scope';
import type { Task } from '../deadline/task';
import type { Slots } from '../queue/slots';
import { warnOnce } from '../support/warn';

/** Longer than a function takes that only leaves a follow-up in the queue. */
const SUSPECT_AFTER_MS = 1000;

/** A function that is running in a slot. */
export interface Holder {
  readonly slots: Slots;
  holding: boolean;
  /** What its caller was failed with, if its deadline has stopped it. */
  error: Error | undefined;
}

/** The holders around the running code. It costs nothing until a bulkhead with a `max` has run. */
const around = new AsyncLocalStorage<readonly Holder[]>();

export function runAs<Result>(holder: Holder, fn: () => Result): Result {
  if (holder.slots.capacity === Infinity) return fn();
  const outer = around.getStore()?.filter(({ holding }) => holding) ?? [];
  return around.run([...outer, holder], fn);
}

/** The wait of a job that is nested in a holder of the same bulkhead. */
export class NestedWait {
  private alarm = new Alarm(this, now() + SUSPECT_AFTER_MS);
  /** Whether it was asked for in `withoutDeadline`, or with no deadline at all. */
  private readonly detached = context.getStore() === undefined || isExemptFromDeadline();

  private constructor(
    private readonly outer: Holder,
    private readonly job: Task,
  ) {}

  static begin(slots: Slots, job: Task): NestedWait | undefined {
    const outer = around.getStore()?.find((one) => one.holding && one.slots === slots);
    return outer && new NestedWait(outer, job);
  }

  cancel(): void {
    this.alarm.cancel();
  }

  onGivenUp(): void {
    this.cancel();
    this.warn();
  }

  onAlarm(): void {
    const { outer, job } = this;
    this.warn();
    if (!outer.holding || this.detached) return;
    if (outer.error && !governing(job.scope)) job.giveUp(outer.error);
    else this.alarm = new Alarm(this, now() + SUSPECT_AFTER_MS, false);
  }

  private warn(): void {
    const { slots, holding } = this.outer;
    if (!holding) return;
    warnOnce(
      slots,
      `bulkhead "${slots.name}": run() is waiting inside another run() of the same bulkhead, ` +
        'which deadlocks if the outer one awaits it. Call the inner function directly',
    );
  }
}
