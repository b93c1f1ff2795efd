import { spawn } from 'node:child_process';
import { once } from 'node:events';
import path from 'node:path';
import { afterTest, until } from '../../../packages/core/test/support/servers';

/** Runs a program of `examples/`, at most until the test ends. */
export function runExample(file: string, env: NodeJS.ProcessEnv = {}) {
  const child = spawn(process.execPath, [path.join('examples', file)], {
    cwd: path.join(__dirname, '../../..'),
    env: { ...process.env, ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  const exited = once(child, 'exit');
  afterTest(() => (child.kill(), exited));

  const example = {
    child,
    /** Both streams, so far. */
    output: '',
    /** The match of `pattern` in the output, once there is one. */
    async printed(pattern: RegExp, limitMs = 45_000) {
      await until(() => {
        if (pattern.test(example.output)) return true;
        if (child.exitCode !== null) throw new Error(`${file} ended:\n${example.output}`);
      }, limitMs);
      return pattern.exec(example.output)!;
    },
  };
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text) => (example.output += text));
  }
  return example;
}

/** Runs an example service on a free port, and waits until it listens. */
export async function startExample(file: string, env: NodeJS.ProcessEnv = {}) {
  const example = runExample(file, { PORT: '0', ...env });
  const [, origin] = await example.printed(/listening on (http:\/\/127\.0\.0\.1:\d+)\n/);
  return Object.assign(example, { origin });
}
