import { spawn } from 'node:child_process';
import { afterTest, until } from './servers';

/** Runs a TypeScript program on this version of Node, until it ends or the test does. */
export function runProgram(file: string, args: string[] = [], nodeFlags: string[] = []) {
  const child = spawn(process.execPath, [...nodeFlags, '--import', 'tsx', file, ...args], {
    env: { ...process.env, NODE_ENV: 'production' },
  });
  afterTest(() => child.kill());
  const program = {
    stdout: '',
    stderr: '',
    exitCode: new Promise<number | null>((resolve) => child.on('close', resolve)),
    /** The first line that the program prints. */
    async firstLine() {
      await until(() => program.stdout.includes('\n') || child.exitCode !== null, 45_000);
      if (!program.stdout) throw new Error(program.stderr);
      return program.stdout.split('\n')[0];
    },
  };
  child.stdout.on('data', (chunk) => (program.stdout += chunk));
  child.stderr.on('data', (chunk) => (program.stderr += chunk));
  return program;
}
