// Until Sequelize knows the server's version, every query first waits for one connection that asks
// for it. That wait comes before the pool, so the lender does not see it.

import { withoutDeadline } from '../../core/src';
import { currentScope, Task } from '../../core/src/resource';
import type { ConnectionManager } from './internals';

class ProbeWait extends Task {
  constructor(
    readonly service: string,
    protected readonly onGivenUp: (error: Error) => void,
  ) {
    super(currentScope());
  }

  protected onBegin(): void {}
}

/** Ends each wait for the probe at its own deadline, and leaves the probe to the others. */
export function boundVersionProbe(manager: ConnectionManager, service: string): void {
  const connect = manager._connect.bind(manager);
  manager._connect = (config): Promise<object> => withoutDeadline(() => connect(config));

  const getConnection = manager.getConnection.bind(manager);
  manager.getConnection = (options): Promise<object> => {
    const asked = getConnection(options);
    const probe = manager.versionPromise;
    if (!probe) return asked;

    return new Promise((resolve, reject) => {
      const wait = new ProbeWait(service, (error) => {
        reject(error);
        asked.then((connection) => manager.releaseConnection(connection), reject);
      });
      // If the wait ends with the probe, the lender takes over.
      const onProbed = (): void => void (wait.end() && resolve(asked));
      asked.catch(() => {});
      probe.then(onProbed, onProbed);
      wait.begin();
    });
  };
}
