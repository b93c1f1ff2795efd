import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';

const QUIET = {
  DD_INSTRUMENTATION_TELEMETRY_ENABLED: 'false',
  DD_REMOTE_CONFIGURATION_ENABLED: 'false',
  DD_CRASHTRACKING_ENABLED: 'false',
};

/** Tracers know Express by the name of its folder, which for version 4 is an alias here. */
function installAsExpress(name: string) {
  const source = path.dirname(require.resolve(name));
  const cache = path.join(source, '../.cache');
  mkdirSync(cache, { recursive: true });
  const folder = mkdtempSync(path.join(cache, 'express-'));
  cpSync(source, path.join(folder, 'node_modules/express'), { recursive: true });
  return folder;
}

describe.each(['express4', 'express'])('on %s', (name) => {
  let folder: string;
  beforeAll(() => void (folder = installAsExpress(name)));
  afterAll(() => rmSync(folder, { recursive: true }));

  test.each([
    ['dd-trace', ['/orders/:id', 'SyntaxError']],
    ['sentry', ['GET /orders/:id', '/orders/:id']],
  ])('%s still sees routes and handlers', async (tracer, expected) => {
    const args = [require.resolve('./programs/traced.cjs'), tracer, folder];
    const env = { ...process.env, ...QUIET };
    const { stdout } = await promisify(execFile)(process.execPath, args, { env });
    expect(JSON.parse(stdout.trim().split('\n').at(-1)!)).toEqual([expected, expected]);
  });
});
