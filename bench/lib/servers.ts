import { startMariadb } from '../../packages/mysql2/test/support/mariadb-server';
import { DEPENDENCIES, type Dependency, type ServerName } from '../peers/dependencies';
import { startPostgres } from './postgres';
import { Worker } from './worker';

interface Server {
  readonly port: number;
  stop(): unknown;
}

const STARTERS: Record<ServerName, () => Promise<Server>> = {
  postgres: startPostgres,
  async mariadb(): Promise<Server> {
    const server = await startMariadb(['max-connections=500']);
    return { port: server.config.port, stop: () => server.stop() };
  },
  async callee(): Promise<Server> {
    const worker = new Worker('callee', {});
    return { port: await worker.ready<number>(), stop: () => worker.stop() };
  },
};

/** The servers that a suite's services share. Each is started when it is first needed. */
export class Servers {
  private readonly running = new Map<ServerName, Server>();

  async portFor(dependency: Dependency): Promise<number> {
    const name = DEPENDENCIES[dependency].server;
    const server = this.running.get(name) ?? (await STARTERS[name]());
    this.running.set(name, server);
    return server.port;
  }

  async stop(): Promise<void> {
    for (const server of this.running.values()) await server.stop();
  }
}
