import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir, userInfo } from 'node:os';
import path from 'node:path';
import { promisify } from 'node:util';
import { findProgram, freePort } from '../../../core/test/support/programs';

/** A private MariaDB server. Nothing here needs Jest, so the benchmarks and the soak use it too. */
export interface MariadbServer {
  /** Reaches the empty database `test` over loopback, as a user who may do anything. */
  config: { host: string; port: number; user: string; database: string };
  socketPath: string;
  /** Ends the server as a crash would. Committed data stays. */
  crash(): Promise<void>;
  /** Crashes the server if it is running, and starts it again at the same addresses. */
  restart(): Promise<void>;
  /** Ends the server and removes its data. */
  stop(): Promise<void>;
}

/** Small files, and no waiting for the disk: the data need only outlive the process. */
const QUICK = [
  'innodb-log-file-size=8M',
  'innodb-buffer-pool-size=32M',
  'innodb-flush-log-at-trx-commit=2',
  'innodb-flush-method=nosync',
  'debug-no-sync',
  'skip-name-resolve',
];

const flags = (settings: string[]) => settings.map((setting) => `--${setting}`);

/** Resolves, once the server takes connections, with the function that ends it. */
async function launch(args: string[]) {
  const server = spawn(findProgram('mariadbd', 'mariadb-server'), args, {
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  const kill = () => void server.kill('SIGKILL');
  process.once('exit', kill);
  const exited = once(server, 'close').finally(() => process.off('exit', kill));

  let log = '';
  await new Promise<void>((resolve, reject) => {
    server.stderr.on('data', (chunk) => {
      log = (log + chunk).slice(-4000);
      if (log.includes('ready for connections')) resolve();
    });
    exited.then(() => reject(new Error(`MariaDB did not start:\n${log}`)), reject);
  });
  return async () => {
    kill();
    await exited;
  };
}

/** Starts a server. Each of `settings` is an option without its dashes: `max-connections=10`. */
export async function startMariadb(settings: string[] = []): Promise<MariadbServer> {
  const install = findProgram('mariadb-install-db', 'mariadb-server');
  const home = mkdtempSync(path.join(tmpdir(), 'timebound-mariadb-'));
  const remove = () => rmSync(home, { recursive: true, force: true });
  const data = path.join(home, 'data');
  const socketPath = path.join(home, 'socket');
  const shared = ['--no-defaults', ...flags([`datadir=${data}`, `tmpdir=${home}`, ...QUICK])];

  try {
    await promisify(execFile)(install, [
      ...shared,
      ...flags(['auth-root-authentication-method=normal', 'skip-test-db']),
    ]);
    mkdirSync(path.join(data, 'test'));

    const port = await freePort();
    const args = [
      ...shared,
      // The server refuses to run as root unless it is told to.
      ...flags([`user=${userInfo().username}`, 'character-set-server=utf8mb4']),
      ...flags(['bind-address=127.0.0.1', `port=${port}`, `socket=${socketPath}`, ...settings]),
    ];
    let end = await launch(args);

    return {
      config: { host: '127.0.0.1', port, user: 'root', database: 'test' },
      socketPath,
      crash: () => end(),
      async restart() {
        await end();
        end = await launch(args);
      },
      stop: () => end().finally(remove),
    };
  } catch (error) {
    remove();
    throw error;
  }
}
