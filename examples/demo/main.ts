// The demo: `npm start`. Every figure and every bar is measured in this run.

import { Chain, HOPS } from './chain.ts';
import { HOP_WORK_MS, LIMIT_MS } from './protocol.ts';
import { outage, slowLastHop } from './scenes/chain.ts';
import { overloads } from './scenes/overload.ts';
import { ms } from './view/format.ts';
import { table } from './view/table.ts';
import { during, heading, print } from './view/terminal.ts';
import { LEGEND } from './view/timeline.ts';

async function main(): Promise<void> {
  heading(
    'timebound',
    'Two chains of four services, each service in a process of its own:',
    '',
    HOPS.map(({ name, app }) => `${name} (${app})`).join(' → '),
    '',
    'The plain chain has axios timeouts and axios-retry; the other has timebound.',
    `Both allow ${ms(LIMIT_MS)} and three attempts, with the same backoff and handlers.`,
    `A hop works for ${ms(HOP_WORK_MS)}, on a timer that stands for a query, then calls on.`,
    '',
    LEGEND,
  );
  const [plain, timebound] = await during(`Starting ${2 * HOPS.length} services`, () =>
    Promise.all([Chain.start('plain'), Chain.start('timebound')]),
  );

  const summary = [];
  for (const scene of [slowLastHop, outage]) {
    summary.push(...(await scene({ plain, timebound })));
  }
  await Promise.all([plain.stop(), timebound.stop()]);
  summary.push(...(await overloads()));

  heading('Summary');
  print(table(summary));
  print(['To start from: examples/express.ts and examples/koa.ts']);
}

// A reader such as `head` may close the pipe early.
process.stdout.on('error', () => process.exit());

void main();
