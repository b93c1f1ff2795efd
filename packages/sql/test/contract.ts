// What every driver and ORM promises once it has its line of timebound. Each runs these through a
// harness of a few lines.

import { clients } from './contract/clients';
import { fallbacks } from './contract/fallbacks';
import { faults } from './contract/faults';
import type { Harness } from './contract/harness';
import { abandonedTransactions, looseTransactions } from './contract/loose-transactions';
import { stopping } from './contract/stopping';
import { writes } from './contract/writes';

export type { Harness, Query, Subject } from './contract/harness';
export { mariadbServer, postgresServer } from './support/servers';

/** For anything that can run a query and a transaction. */
export function sqlContract(harness: Harness) {
  const parts = [stopping, fallbacks, writes, looseTransactions, faults];
  describe(harness.name, () => parts.forEach((part) => part(harness)));
}

/** The part on fallbacks alone, for an ORM whose own tests cover the rest. */
export function fallbackContract(harness: Harness) {
  describe(harness.name, () => fallbacks(harness));
}

/** For one that also lends its connections, through `borrow`. */
export function clientContract(harness: Harness) {
  describe(harness.name, () => [clients, abandonedTransactions].forEach((part) => part(harness)));
}
