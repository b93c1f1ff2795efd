// Writes to the directory in its argument at start-up, and prints the origin of a control server.
// Each request to that server has a `DiskPlan` in its URL, and gets the result of `runLatePost`.

import { advanceIntervals } from './mock-intervals';

import { randomUUID } from 'node:crypto';
import { appendFileSync, readFileSync } from 'node:fs';
import { appendFile } from 'node:fs/promises';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import path from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { setTimeout as sleep } from 'node:timers/promises';
import { ADAPTERS } from '../../support/frameworks';
import { runLatePost, type Scenario } from '../../support/late-post';

export type StepName = keyof typeof STEPS;

export interface DiskPlan extends Omit<Scenario, 'beforeDeadline' | 'afterDeadline'> {
  /** The time that passes before the request. */
  elapsedMs?: number;
  beforeDeadline?: StepName;
  afterDeadline?: StepName;
}

const createPath = () => path.join(process.argv[2]!, randomUUID());

function openDatabase(journalMode: string) {
  const database = new DatabaseSync(createPath());
  database.exec(`PRAGMA journal_mode = ${journalMode}; CREATE TABLE orders (id INTEGER)`);
  return database;
}

const database = openDatabase('DELETE');
const walDatabase = openDatabase('WAL');
const sharedPath = createPath();
/** Whether a server emitted 'close' before the step `closeThenWrite` had written. */
let closedEarly: boolean | undefined;

const STEPS = {
  'node:sqlite': () => database.exec('INSERT INTO orders VALUES (1)'),
  'node:sqlite in WAL mode': () => walDatabase.exec('INSERT INTO orders VALUES (1)'),
  'a file': () => appendFile(createPath(), 'order'),
  appendToSharedFile: () => appendFileSync(sharedPath, 'order'),
  readAndLog() {
    console.log(database.prepare('SELECT count(*) FROM orders').get());
    console.error(readFileSync(__filename).length);
  },
  async closeThenWrite(server?: http.Server) {
    let closed = false;
    server!.close(() => (closed = true));
    await sleep(200);
    closedEarly = closed;
    await STEPS['a file']();
  },
};

async function runPlan({ elapsedMs = 0, beforeDeadline, afterDeadline, ...rest }: DiskPlan) {
  advanceIntervals(elapsedMs);
  closedEarly = undefined;
  const result = await runLatePost({
    ...rest,
    beforeDeadline: beforeDeadline && STEPS[beforeDeadline],
    afterDeadline: afterDeadline && STEPS[afterDeadline],
  });
  return { ...result, closedEarly };
}

async function main() {
  // Loading a module or reading a file for the first time may write a cache or an access time.
  for (const { name } of ADAPTERS) await runLatePost({ serverName: name, timebound: false });
  readFileSync(__filename);
  while (process.getActiveResourcesInfo().some((name) => name.startsWith('FSReq'))) await sleep(5);
  await STEPS['a file']();

  const control = http.createServer(async (req, res) => {
    res.end(JSON.stringify(await runPlan(JSON.parse(decodeURIComponent(req.url!.slice(1))))));
  });
  control.listen(0, '127.0.0.1', () => {
    console.log(`http://127.0.0.1:${(control.address() as AddressInfo).port}`);
  });
}

void main();
