import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { findProgram, freePort } from '../../../packages/core/test/support/programs';
import { until } from '../../../packages/core/test/support/servers';

/** Runs a private Redis for the tests of one file. The port is known once they start. */
export function useRedis() {
  const address = { host: '127.0.0.1', port: 0 };
  let stop: () => unknown;
  beforeAll(async () => {
    address.port = await freePort();
    const args = ['--bind', address.host, '--port', `${address.port}`, '--save', ''];
    const server = spawn(findProgram('redis-server'), args);
    const exited = once(server, 'exit');
    stop = () => (server.kill(), exited);
    let log = '';
    server.stdout.on('data', (chunk) => (log += chunk));
    await until(() => log.includes('Ready to accept connections'), 30_000);
  }, 40_000);
  afterAll(() => stop());
  return address;
}
