// npm run bench -- [suite ...] [--row <pattern>] [--peer <pattern>] [--rounds <n>] [--save]
// npm run bench -- [suite ...] --tables
// npm run bench -- --docs
//
// --save puts the rows that were measured in bench/results, and then does what --docs does.
// --tables measures nothing, and prints the saved results as Markdown.
// --docs measures nothing, and regenerates the manual's tables and charts from the saved results.

import { parseArgs } from 'node:util';
import { drawCharts } from './charts';
import { merged, round, save } from './lib/results';
import { type Plan, type Row, type Suite, titleOf } from './lib/suite';
import { chain } from './suites/chain';
import { cpu, heap, operations, work } from './suites/cost';
import { databases, queries } from './suites/databases';
import { adapters, pools, shapes, stall, traffic } from './suites/dependencies';
import { healthy } from './suites/healthy';
import { hedge } from './suites/hedge';
import { curve, loop, priority, varied } from './suites/loop';
import { recovery } from './suites/recovery';
import { printTables, updateManualTables } from './tables';

const SUITES: Record<string, Suite> = {
  pools,
  traffic,
  stall,
  adapters,
  databases,
  recovery,
  shapes,
  loop,
  varied,
  curve,
  priority,
  healthy,
  chain,
  hedge,
  cpu,
  work,
  queries,
  heap,
  operations,
};
const CLEAR_LINE = process.stdout.isTTY ? '\r\x1b[K' : '';

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    row: { type: 'string' },
    peer: { type: 'string' },
    rounds: { type: 'string' },
    save: { type: 'boolean' },
    tables: { type: 'boolean' },
    docs: { type: 'boolean' },
  },
});

const plan: Plan = {
  rounds: (usual) => Number(options.rounds ?? usual),
  wants: (name, framework = '') => new RegExp(options.row ?? '', 'i').test(`${name} ${framework}`),
  peers: (all) => all.filter((peer) => new RegExp(options.peer ?? '').test(peer)),
  progress: (text) => void process.stdout.write(CLEAR_LINE && `${CLEAR_LINE}  ${text}`),
};

function print(row: Row): void {
  const cells = Object.entries(row.figures).map(([peer, figure]) => `${peer} ${round(figure)}`);
  const title = row.unit ? `${titleOf(row)}. ${row.unit}` : titleOf(row);
  console.log(`${CLEAR_LINE}  ${title}: ${cells.join(', ')}`);
}

async function run(name: string, suite: Suite): Promise<void> {
  console.log(`\n${name}: ${suite.unit}`);
  const rows: Row[] = [];
  for await (const row of suite.run(plan)) {
    print(row);
    rows.push(row);
  }
  if (options.save) save(name, suite.unit, options.row ? merged(name, rows) : rows);
}

async function updateManual(): Promise<void> {
  drawCharts();
  await updateManualTables();
}

async function main(): Promise<void> {
  const names = positionals.length > 0 ? positionals : Object.keys(SUITES);
  const unknown = names.find((name) => !(name in SUITES));
  if (unknown) throw new Error(`No suite ${unknown}; there are ${Object.keys(SUITES).join(', ')}`);
  if (options.save && (options.peer ?? options.rounds)) {
    throw new Error('Only a run of every peer, with the usual rounds, can be saved');
  }
  if (options.tables) return printTables(names);
  if (options.docs) return updateManual();
  for (const name of names) await run(name, SUITES[name] as Suite);
  if (options.save) await updateManual();
}

// So that the database servers are stopped too.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));

void main();
