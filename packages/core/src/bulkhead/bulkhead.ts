import { Slots } from '../queue/slots';
import {
  checkOptions,
  checkValue,
  FUNCTION,
  integerFrom,
  NAME,
  required,
  type Rules,
} from '../support/options';
import { Job } from './job';

export interface BulkheadOptions {
  /** What events, metrics and `spent` call it. Use a constant, such as `'redis'`. */
  name: string;
  /**
   * How many functions may run at once. Without it nothing waits, and the bulkhead only names their
   * time in `spent` and stops waiting for them at the deadline.
   * @default no limit
   */
  max?: number | undefined;
}

/** A queue in front of one dependency. */
export interface Bulkhead {
  /**
   * Calls `fn` in the caller's async context once it has a slot, and keeps the slot until `fn` has
   * settled. Rejects with a deadline error if the queue refuses it, or if the ambient deadline stops
   * it first. `fn` is not interrupted by that.
   */
  run<Result>(fn: () => Result | PromiseLike<Result>): Promise<Result>;
}

const RULES: Rules<BulkheadOptions> = { name: required(NAME), max: integerFrom(1) };

/**
 * Keeps a service answering when a dependency that timebound has no adapter for is overloaded. Make
 * one for each dependency, and share it.
 *
 * @example
 * const cache = bulkhead({ name: 'redis', max: 20 });
 * const cart = await cache.run(() => redis.get(key));
 */
export function bulkhead(options: BulkheadOptions): Bulkhead {
  const { name, max = Infinity } = checkOptions('bulkhead()', options, RULES);
  const slots = new Slots('bulkhead', name, max);
  return {
    run: (fn) =>
      new Promise((resolve, reject) => {
        checkValue('bulkhead.run()', 'fn', fn, FUNCTION);
        new Job(slots, fn, resolve, reject).begin();
      }),
  };
}
