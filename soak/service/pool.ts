import { note } from './record';
import type { Visit } from './visit';

const waiting: (() => void)[] = [];

/** Like a driver's shared connection: all who wait are called back in the context of the first. */
export function viaPool({ step }: Visit, callback: () => void): void {
  if (!step.pooled) return callback();
  if (waiting.push(callback) > 1) note('callback in a foreign context');
  else setTimeout(() => waiting.splice(0).forEach((waiter) => waiter()), 10);
}
