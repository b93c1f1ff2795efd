// Disk writes are counted for a whole process, so these requests are served by a child process.

import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { runProgram } from '../support/child';
import { ASSUMED, CANCELLED, CONTROL, SERVER_NAMES } from '../support/late-post';
import { afterTest } from '../support/servers';
import { visit } from '../support/visitors';
import type { DiskPlan, StepName } from './programs/disk-writer';

/** Longer than the look-back, so that no earlier write is evidence. */
const AFTER_LOOK_BACK = { elapsedMs: 70_000 };

const PROBE = `
  const file = path.join(process.argv[1], 'timebound-probe-' + process.pid);
  const before = process.resourceUsage().fsWrite;
  try { fs.writeFileSync(file, 'probe'); fs.rmSync(file); } catch {}
  process.resourceUsage().fsWrite > before`;

/** A directory in which the kernel counts writes, which it does not on tmpfs. */
const diskDirectory = [tmpdir(), '/var/tmp', path.join(__dirname, '../../../../node_modules')].find(
  (directory) => String(execFileSync(process.execPath, ['-p', PROBE, directory])).includes('true'),
);

async function startService() {
  const directory = mkdtempSync(path.join(diskDirectory!, 'timebound-disk-'));
  afterTest(() => rmSync(directory, { recursive: true, force: true }));
  const origin = await runProgram(require.resolve('./programs/disk-writer'), [
    directory,
  ]).firstLine();
  return async (plan: DiskPlan) =>
    JSON.parse((await visit(`${origin}/${encodeURIComponent(JSON.stringify(plan))}`)).text);
}

(diskDirectory ? describe : describe.skip)('a POST that passes its deadline', () => {
  test('completes after a disk write on every server, as in the control', async () => {
    const runPlan = await startService();
    const steps: StepName[] = ['node:sqlite', 'node:sqlite in WAL mode', 'a file'];
    for (const serverName of SERVER_NAMES) {
      for (const step of steps) {
        const plan = { ...AFTER_LOOK_BACK, serverName };
        expect({
          serverName,
          step,
          control: await runPlan({ ...plan, beforeDeadline: step, timebound: false }),
          readOnly: await runPlan({ ...plan, beforeDeadline: 'readAndLog' }),
          earlyWrite: await runPlan({ ...plan, beforeDeadline: step }),
          lateWrite: await runPlan({ ...plan, afterDeadline: step }),
        }).toEqual({
          serverName,
          step,
          control: CONTROL,
          readOnly: CANCELLED,
          earlyWrite: ASSUMED,
          lateWrite: { status: 504, posted: true },
        });
      }
    }
  });

  test('has an assumed write for a minute after a write, unless that was at start-up', async () => {
    const runPlan = await startService();
    expect(await runPlan({})).toEqual(CANCELLED);
    const beforeDeadline = 'appendToSharedFile';
    expect(await runPlan({ method: 'GET', beforeDeadline })).toEqual(CANCELLED);
    expect(await runPlan({ elapsedMs: 60_000 })).toEqual(ASSUMED);
    expect(await runPlan({ elapsedMs: 5000 })).toEqual(CANCELLED);
  });

  test('completes after each append to a dirty page, unless it opts out', async () => {
    const runPlan = await startService();
    const beforeDeadline = 'appendToSharedFile';
    expect(await runPlan({ beforeDeadline })).toEqual(ASSUMED);
    expect(await runPlan({ beforeDeadline, elapsedMs: 35_000 })).toEqual(ASSUMED);
    for (const options of [{ assumeWrites: false }, { graceMs: 0 }]) {
      expect(await runPlan({ beforeDeadline: 'a file', options })).toEqual(CANCELLED);
    }
  });

  test('delays close() before its first write, if the process has written to disk', async () => {
    const runPlan = await startService();
    const plan = { ...AFTER_LOOK_BACK, afterDeadline: 'closeThenWrite' } as const;
    expect(await runPlan({ beforeDeadline: 'a file' })).toEqual(ASSUMED);
    expect(await runPlan(plan)).toEqual({ status: 504, posted: true, closedEarly: false });
  });
});
