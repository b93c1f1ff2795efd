// The scenes on one overloaded service.

import { measureCapacity, type Outcome, OVERLOAD, overload } from '../load.ts';
import { type BySide, CPU_MS, POOL_SIZE, QUERY_MS } from '../protocol.ts';
import { Service } from '../service.ts';
import { count, ms, percent } from '../view/format.ts';
import { type Figure, table } from '../view/table.ts';
import { during, heading, print } from '../view/terminal.ts';
import { throughput } from '../view/throughput.ts';
import { figure, inTurn } from './sides.ts';

/** In this order, since the backlog of a database leaves the event loop free. */
const SCENES = [
  {
    title: '3. A pool that timebound cannot see',
    story: [
      `The database is a stand-in: a pool of ${POOL_SIZE}, and a timer of ${ms(QUERY_MS)} for each query.`,
      'timebound is only its two lines. Once the route answers nobody, it lets the',
      'backlog drain, and then lets in as many requests as can finish in time.',
    ],
    summary: 'Unseen pool',
    path: '/unseen',
    patienceMs: 300,
    loadMs: 6000,
  },
  {
    title: '4. A slow database',
    story: [
      'The same pool, with a third line: the queries go through bulkhead(), so no',
      'backlog builds up.',
    ],
    summary: 'Slow database',
    path: '/query',
    patienceMs: 400,
    loadMs: 3000,
  },
  {
    title: '5. An overloaded event loop',
    story: [`Each request holds the service's event loop for ${ms(CPU_MS)}.`],
    summary: 'Busy loop',
    path: '/compute',
    patienceMs: 250,
    loadMs: 3000,
  },
];

export async function overloads(): Promise<Figure[]> {
  const [plain, timebound] = await during('Starting 2 services', () =>
    Promise.all([Service.start('plain', 'busy'), Service.start('timebound', 'busy')]),
  );
  const services = { plain, timebound };
  const figures = [];
  for (const scene of SCENES) figures.push(await overloaded(scene, services));
  await Promise.all([plain.stop(), timebound.stop()]);
  return figures;
}

async function overloaded(
  scene: (typeof SCENES)[number],
  services: BySide<Service>,
): Promise<Figure> {
  const { title, story, summary, path, patienceMs } = scene;
  heading(
    title,
    ...story,
    `Users send ${OVERLOAD} times what it can serve. Each says that it will wait ${ms(patienceMs)},`,
    'and closes its connection when that is over.',
  );
  const capacity = await during('Measuring capacity', () =>
    measureCapacity(services.plain.origin + path),
  );
  const outcomes = await inTurn('Sending the load', (side) =>
    overload(new URL(path, services[side].origin), capacity, scene),
  );

  const share = ({ loadMs, servedAtMs }: Outcome): string =>
    percent((servedAtMs.length * 1000) / loadMs / capacity);
  print(throughput(outcomes, capacity));
  print(
    table([
      figure('Requests sent', outcomes, ({ sent }) => count(sent)),
      figure('Served in time', outcomes, ({ servedAtMs }) => count(servedAtMs.length)),
      figure(`As a share of capacity, ${count(capacity)} a second`, outcomes, share),
    ]),
  );
  return figure(`${summary}: capacity served in time`, outcomes, share);
}
