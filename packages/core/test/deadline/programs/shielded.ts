// Leaves a shielded error unhandled, then an unrelated one, beside the company that it is given.

import { rmSync } from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { PassThrough } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import writeFileAtomic from 'write-file-atomic';
import { DeadlineExceededError, onEvent } from '../../../src';
import { shield, shieldStreams } from '../../../src/deadline/shield';

const company = process.argv[2];
const ours = () => shield(new DeadlineExceededError(), { request: undefined });

/** Each major version of signal-exit, with a version of execa that depends on it. */
const EXIT_HOOK_LOADERS: Record<string, () => Promise<any>> = {
  'signal-exit 3': async () => ({ onExit: require('signal-exit3'), execa: require('execa5') }),
  'signal-exit 4': async () => ({ ...require('signal-exit'), ...(await import('execa')) }),
};

async function main() {
  const exitHookModules = await EXIT_HOOK_LOADERS[company]?.();
  onEvent(({ type }) => console.log(type));
  const wrapped = new Error('wrapped', { cause: ours() });
  const streamed = ours();
  if (exitHookModules) {
    const { execa, onExit } = exitHookModules;
    // Each puts back the `emit` that it found when it was loaded, after our errors were made.
    await execa(process.execPath, ['--version']);
    const emits = new Set();
    for (let i = 0; i < 3; i++) {
      onExit(() => {})();
      emits.add(process.emit);
      ours();
    }
    console.assert(emits.size === 1, 'Warning: wrappers pile up');
    const file = path.join(os.tmpdir(), `timebound-${process.pid}`);
    writeFileAtomic.sync(file, '');
    rmSync(file);
    onExit(() => console.log('exit hook'));
  } else if (company === 'throw') {
    setImmediate(() => {
      throw ours();
    });
    await sleep(1000);
  } else if (company !== 'none') {
    process.on(company, (error) => {
      console.log(`handled ${error.message}`);
      process.exit(7);
    });
  }
  const late = Promise.reject(wrapped);
  shieldStreams(streamed);
  setImmediate(() => new PassThrough().destroy(streamed));
  await sleep(20);
  late.catch(() => {});
  await sleep(20);
  throw new Error('unrelated');
}

void main();
