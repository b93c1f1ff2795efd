import { setTimeout as sleep } from 'node:timers/promises';
import { type Answer, type Deferred, type Driver, Lender, type Release } from '../../sql/src';
import type { SequelizePool } from './internals';

/** Sequelize's own pool looks as often while it drains. */
const DRAIN_POLL_MS = 100;

/**
 * Puts a lender in front of one of Sequelize's pools, whose queue then stays empty.
 *
 * @param timedOut Makes the error for a wait that passes the pool's `acquire` option.
 */
export function lendFrom(pool: SequelizePool, driver: Driver<object>, timedOut: () => Error): void {
  const own = {
    acquire: pool.acquire.bind(pool),
    release: pool.release.bind(pool),
    destroy: pool.destroy.bind(pool),
    drain: pool.drain.bind(pool),
  };
  /** How the borrower of each connection that is out, or has been closed under it, hands it back. */
  const releases = new WeakMap<object, Release>();

  function giveBack(connection: object, broken: unknown): void {
    // The pool has dropped it by the time that saying goodbye to the server can fail.
    if (broken) return void own.destroy(connection).catch(() => {});
    releases.delete(connection);
    own.release(connection);
  }

  function acquire(answer: Answer<object>): void {
    own.acquire().then((connection) => {
      answer(undefined, connection, (broken) => giveBack(connection, broken));
    }, answer);
  }

  function defer(answer: Answer<object>): Deferred {
    const timer = setTimeout(() => answer(timedOut()), pool.acquireTimeoutMillis);
    return {
      proceed(): void {
        clearTimeout(timer);
        acquire(answer);
      },
      abandon: (): void => clearTimeout(timer),
    };
  }

  const lender = new Lender(driver, { acquire, defer }, pool.maxSize);

  pool.acquire = (): Promise<object> =>
    new Promise((resolve, reject) => {
      lender.borrow((error, connection, release) => {
        if (!connection || !release) return reject(error);
        releases.set(connection, release);
        resolve(connection);
      });
    });

  pool.release = (connection): void => {
    const release = releases.get(connection);
    if (release) release();
    else own.release(connection);
  };

  pool.destroy = async (connection): Promise<void> => {
    const release = releases.get(connection);
    if (release) release(true);
    else await own.destroy(connection);
  };

  // Those who wait are served before it closes, as they would be from its own queue.
  pool.drain = async (): Promise<void> => {
    while (lender.waiting > 0) await sleep(DRAIN_POLL_MS);
    await own.drain();
  };

  lender.countWaitersIn(pool, 'waiting');
}
