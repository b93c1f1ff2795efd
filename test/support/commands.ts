import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';

export const ROOT = path.join(__dirname, '../..');

const LIMIT_MS = 600_000;

/** Runs a command to its end and returns its stdout. A failure is thrown with all that it printed. */
export function run(cwd: string, command: string, ...args: string[]) {
  const { error, status, stdout, stderr } = spawnSync(command, args, {
    cwd,
    encoding: 'utf8',
    timeout: LIMIT_MS,
  });
  if (status === 0) return stdout;
  throw new Error(`${command} ${args.join(' ')} failed: ${error ?? ''}\n${stdout}${stderr}`);
}

/** Runs a tool that is installed in `project`. */
export function runTool(project: string, cwd: string, tool: string, ...args: string[]) {
  return run(cwd, path.join(project, 'node_modules/.bin', tool), ...args);
}

/** A new folder inside the checkout, where `timebound` and its dependencies resolve. */
export function buildFolder() {
  fs.mkdirSync(path.join(ROOT, 'build'), { recursive: true });
  return fs.mkdtempSync(path.join(ROOT, 'build/test-'));
}

/** Lends `use` a {@link buildFolder}. */
export function inBuildFolder<Result>(use: (folder: string) => Result) {
  const folder = buildFolder();
  try {
    return use(folder);
  } finally {
    fs.rmSync(folder, { recursive: true });
  }
}
