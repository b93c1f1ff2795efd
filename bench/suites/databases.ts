// What the third line gives a pool under overload, and what it costs a healthy query.

import { sample, type Sample } from '../lib/cpu-meter';
import { lost } from '../lib/goodput';
import { always, openLoop, schedule } from '../lib/load';
import { type Scene, suiteOf } from '../lib/scenes';
import { Servers } from '../lib/servers';
import { median } from '../lib/stats';
import type { Plan, Row, Suite } from '../lib/suite';
import type { Dependency } from '../peers/dependencies';
import { LIMIT_MS, overloaded } from './dependencies';

/** Each wrapped pool, and its query in peers/operations/databases.ts. */
const POOLS: ReadonlyArray<{ dependency: Dependency; query: string }> = [
  { dependency: 'pg with deadlinePool', query: 'pg' },
  { dependency: 'mysql2 with deadlinePool', query: 'mysql2' },
  { dependency: 'Sequelize with deadlineSequelize', query: 'sequelize' },
];

const TIMES_CAPACITY = 3;
/** As long as `overloaded` sends its own requests. */
const RUN_MS = 18 * LIMIT_MS;

function atThreeTimes(dependency: Dependency, name = `${dependency}, 3x`): Scene {
  const contenders = ['timebound', 'bare'] as const;
  const scene = overloaded({ name, dependency, times: TIMES_CAPACITY, contenders });
  // Counted twice, so that fewer run at once: a full heat would measure the machine's CPU instead.
  return { ...scene, perSecond: (capacity) => 2 * scene.perSecond(capacity) };
}

/** As many requests again come to the same route, and are answered from a cache. */
function halfCached(dependency: Dependency): Scene {
  const scene = atThreeTimes(dependency, `${dependency}, 3x, and as many from a cache`);
  return {
    ...scene,
    perSecond: (capacity) => 2 * scene.perSecond(capacity),
    users: (capacity, seed) => [
      ...scene.users(capacity, seed),
      {
        load: openLoop(schedule(TIMES_CAPACITY * capacity, RUN_MS, seed + 300, always('/orders'))),
      },
    ],
    score: (results, capacity) => ({
      ...scene.score(results, capacity),
      'Lost of those that need no database': lost(results.at(-1) ?? []).length,
    }),
  };
}

export const databases = suiteOf(
  'a wrapped pool, from ten deadlines after the onset',
  POOLS.flatMap(({ dependency }) => [atThreeTimes(dependency), halfCached(dependency)]),
);

/** The cheapest query that there is, and a page of a list. */
const ROWS = [1, 50];

const QUERIES = POOLS.flatMap((pool) =>
  ROWS.map((rows) => ({
    ...pool,
    rows,
    name: `${pool.dependency}, ${rows} row${rows > 1 ? 's' : ''}`,
  })),
);

const PEERS = ['bare', 'two lines', 'three lines'];

function costOf(name: string, samples: readonly Sample[]): Row {
  const over = (base: string): number =>
    median(samples.map((us) => 100 * ((us['three lines'] ?? NaN) / (us[base] ?? NaN) - 1)));
  const totals = PEERS.map((peer) => [peer, median(samples.map((us) => us[peer] ?? NaN))] as const);
  const figures = { '% over two lines': over('two lines'), '% over bare': over('bare') };
  return { name, figures: { ...Object.fromEntries(totals), ...figures } };
}

export const queries: Suite = {
  unit: "µs of the service's CPU for a healthy query, and what wrapping its pool adds",
  async *run(plan: Plan): AsyncIterable<Row> {
    const servers = new Servers();
    try {
      for (const { name, dependency, query, rows } of QUERIES.filter((one) =>
        plan.wants(one.name),
      )) {
        const variant = JSON.stringify({ port: await servers.portFor(dependency), rows });
        const samples: Sample[] = [];
        while (samples.length < plan.rounds(3)) {
          plan.progress(`${name}: set ${samples.length + 1}`);
          samples.push(await sample({ operation: ['databases', query], variant, peers: PEERS }));
        }
        yield costOf(name, samples);
      }
    } finally {
      await servers.stop();
    }
  },
};
