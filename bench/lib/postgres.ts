import { execFileSync } from 'node:child_process';
import { chownSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { findProgram, freePort } from '../../packages/core/test/support/programs';

/** PostgreSQL refuses to run as root. */
const NOBODY = { uid: 65_534, gid: 65_534 };

/** A PostgreSQL server on loopback, with no data. */
export async function startPostgres(): Promise<{ port: number; stop(): void }> {
  const port = await freePort();
  const user = process.getuid?.() === 0 ? NOBODY : undefined;
  const folder = mkdtempSync(join(tmpdir(), 'timebound-bench-'));
  const control = (...args: string[]): void => {
    const program = findProgram('pg_ctl', 'postgresql');
    execFileSync(program, [...args, '-D', folder], { ...user, cwd: folder, stdio: 'ignore' });
  };
  if (user) chownSync(folder, user.uid, user.gid);
  control('init', '-o', '-U postgres -A trust -N --no-locale');
  control('start', '-o', `-h 127.0.0.1 -p ${port} -k ${folder} -F -N 500`);
  const stop = (): void => {
    process.off('exit', stop);
    control('stop', '-m', 'immediate');
    rmSync(folder, { recursive: true });
  };
  process.once('exit', stop);
  return { port, stop };
}
