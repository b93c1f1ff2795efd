import { inspect } from 'node:util';
import { isDeadlineExceeded } from '../../../core/src';
import { afterTest, failureOf, until } from '../../../core/test/support/servers';
import { relayTo } from '../support/relay';
import type { TestRequest } from '../support/request';
import type { Server } from '../support/servers';

/** Runs `sql`. For a SELECT it gives the rows, as objects. */
export type Query = (sql: string) => Promise<any>;

/** A library with its line of timebound, over a pool of its own. */
export interface Subject {
  query: Query;
  /** Commits once `work` resolves, and rolls back if it rejects. */
  transaction(work: (query: Query) => Promise<unknown>): Promise<unknown>;
  /** Checks a connection out. Only `clientContract` needs it. */
  borrow?(): Promise<{ query: Query; release(): unknown }>;
  /** How many connections are out of the pool. */
  busy(): number;
  end(): Promise<unknown>;
}

export interface Harness {
  name: string;
  server: Server;
  open(config: Server['config'] & { max: number }): Subject | Promise<Subject>;
}

/** What became of work that failed, however its library wraps errors. */
export function verdictOn(error: unknown) {
  if (!isDeadlineExceeded(error)) return `failed: ${error}`;
  const isUnknown = /ERR_OUTCOME_UNKNOWN|may still take effect/.test(inspect(error, { depth: 5 }));
  return isUnknown ? 'unknown' : 'stopped';
}

export const outcomeOf = (work: PromiseLike<unknown>) => work.then(() => 'done', verdictOn);

export function toolsFor({ server, open }: Harness) {
  /** A pool whose connections are open. After the test, it must have all of them back. */
  async function poolOf(max = 1, port = server.config.port) {
    const db = await open({ ...server.config, port, max });
    afterTest(() => until(() => db.busy() === 0).finally(() => db.end()));
    await Promise.all(Array.from({ length: max }, () => db.query(server.nap(0))));
    return db as Required<Subject>;
  }

  return {
    poolOf,

    async relayedPool(max = 1) {
      const relay = await relayTo(server.config.port);
      return { relay, db: await poolOf(max, relay.port) };
    },

    idOf: async (db: { query: Query }) => `${(await db.query(server.CONNECTION_ID))[0].id}`,

    /** Runs `work` for `request`, which expires once the server is inside a sleep. */
    async expireInSleep(request: TestRequest, work: () => Promise<unknown>) {
      const failure = failureOf(request.run(work));
      await until(server.sleepers);
      await request.expire();
      return verdictOn(await failure);
    },
  };
}
