import { spawnSync } from 'node:child_process';
import path from 'node:path';

/** The services share the run's pipes, so this returns only once every one of them has gone. */
export function soak(...args: string[]) {
  const { status, stdout, stderr, error } = spawnSync(
    process.execPath,
    ['--import', 'tsx', 'main.ts', ...args],
    { cwd: path.join(__dirname, '..'), encoding: 'utf8', timeout: 110_000 },
  );
  if (error) throw error;
  return { status, output: stdout + stderr };
}
