import { AsyncResource } from 'node:async_hooks';
import type { Method } from '../../core/src/resource';

/**
 * Makes `argument`, if it is a callback, run in the present async context; a driver would call it in
 * that of a socket. `AsyncResource.bind` does the same at about ten times the cost.
 */
export function bindIfCallback<Argument>(argument: Argument): Argument {
  if (typeof argument !== 'function') return argument;
  const caller = new AsyncResource('timebound.sql');
  return function bound(this: unknown, ...args: unknown[]): unknown {
    return caller.runInAsyncScope(argument as Method, this, ...args);
  } as Argument;
}
