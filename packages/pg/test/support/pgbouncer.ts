import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { findProgram, freePort } from '../../../core/test/support/programs';
import { afterTest, until } from '../../../core/test/support/servers';
import { unprivileged } from './postgres';

/** Runs PgBouncer in front of the loopback port `target` until the test ends. */
export async function pgBouncerTo(target: number, mode: 'session' | 'transaction') {
  const folder = mkdtempSync(path.join(tmpdir(), 'timebound-pgbouncer-'));
  chmodSync(folder, 0o755);
  const port = await freePort();
  const config = `
[databases]
postgres = host=127.0.0.1 port=${target} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = ${mode}
`;
  writeFileSync(path.join(folder, 'pgbouncer.ini'), config);
  const child = spawn(findProgram('pgbouncer'), ['pgbouncer.ini'], {
    ...unprivileged(),
    cwd: folder,
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  const exited = once(child, 'exit');
  afterTest(async () => {
    child.kill('SIGKILL');
    await exited;
    rmSync(folder, { recursive: true });
  });

  const isRunning = () => child.exitCode === null && child.signalCode === null;
  let log = '';
  child.stderr.on('data', (chunk) => (log += chunk));
  await until(() => {
    if (!isRunning()) throw new Error(`PgBouncer did not start:\n${log}`);
    return log.includes('process up');
  });
  return { port, isRunning };
}
