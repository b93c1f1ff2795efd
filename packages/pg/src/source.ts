import { type Deferred, type Driver, methodUnder, type Source } from '../../sql/src';
import type { PgClient, PgPool } from './internals';

/**
 * A wait goes to the pool at once, so that `connectionTimeoutMillis`, `pool.end()` and the tracers that
 * time `connect` work as in plain pg. But the pool serves the oldest first, so until it is a waiter's
 * turn, the pool's record of the wait is kept out of its queue.
 */
export function sourceOf(pool: PgPool, driver: Driver<PgClient>): Source<PgClient> {
  const connect = methodUnder(pool, 'connect');
  const newClient = methodUnder(pool, 'newClient');
  pool._clients.forEach(driver.opening);
  pool.newClient = (item): void => {
    newClient(item);
    pool._clients.slice(-1).forEach(driver.opening);
  };

  return {
    hasIdle: () => pool.idleCount > pool._pendingQueue.length,
    acquire: connect,
    defer(answer): Deferred | undefined {
      const ahead = pool._pendingQueue.length;
      connect(answer);
      // The pool has more connections than there are slots if its `max` was raised later.
      const item = pool.idleCount <= ahead ? pool._pendingQueue.splice(ahead, 1)[0] : undefined;
      return (
        item && {
          proceed(): void {
            pool._pendingQueue.push(item);
            pool._pulseQueue();
          },
          // Answering for the pool clears its timer, and ends a tracer's span.
          abandon: (reason) => item.callback(reason),
        }
      );
    },
  };
}
