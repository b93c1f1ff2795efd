// When a callee is replaced, the connections kept alive to it are dead, and nobody knows until they
// are used. That is no fault of the new callee, so it should not be the retry budget that pays.
//
// The first call to meet one has the pool's other idle connections closed. It, and the calls that
// were already under way, go once more for free. For a while after that the budget pays again, so a
// callee that goes on resetting connections gets no more retries than any other that fails. Its
// pool is renewed only a few times more, since each time costs handshakes.

import { now } from '../../deadline/clock';
import { RecentMap } from '../../support/recent-map';
import type { SocketPool } from '../rules/failure';

/** The retry budget's default window. */
const QUIET_MS = 10_000;
const RENEWALS_IN_QUIET = 5;
const HOSTS_KEPT = 500;

class Renewals {
  /** When the last one with free resends was, and the last of any kind. */
  freeAt = -Infinity;
  lastAt = -Infinity;
  sinceFree = 0;
}

const byOwner = new WeakMap<object, RecentMap<string, Renewals>>();

/** Renews `pool` for an attempt that met a dead connection, and says whether its resend is free. */
export function renew(pool: SocketPool, sentAt: number): boolean {
  const hosts = byOwner.get(pool.owner) ?? new RecentMap(HOSTS_KEPT, () => new Renewals());
  byOwner.set(pool.owner, hosts);
  const renewals = hosts.obtain(pool.host);
  const time = now();
  if (time - renewals.freeAt >= QUIET_MS) {
    renewals.freeAt = time;
    renewals.sinceFree = 0;
  }
  if (sentAt > renewals.lastAt && renewals.sinceFree++ < RENEWALS_IN_QUIET) {
    renewals.lastAt = time;
    pool.closeIdle();
  }
  return sentAt <= renewals.freeAt;
}
