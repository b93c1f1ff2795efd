// A service that runs out of a pool or a callee long before its event loop.

import { lost, shareOfCapacity } from '../lib/goodput';
import { always, closedLoop, delayed, mix, openLoop, type PickPath, schedule } from '../lib/load';
import { type Scene, suiteOf, type Users } from '../lib/scenes';
import type { Dependency } from '../peers/dependencies';

export const LIMIT_MS = 400;

/** Slots enough to keep the dependency busy, and no more waiting than it serves in half the limit. */
export const BULKHEAD = { slots: 8, queue: 8 };

/** A service that is overloaded has usually been running, so each first has a light load. */
const ONSET_MS = 2 * LIMIT_MS;

const WORK = '?/use/50';
const ORDERS = always(`/orders${WORK}`);
const UNSEEN: Dependency[] = ['mysql2', 'Sequelize', 'pg'];
const SHARE = 'Answered in time, % of capacity';

interface Overload extends Partial<Pick<Scene, 'contenders'>> {
  readonly name: string;
  readonly dependency: Dependency;
  /** Times capacity. @default 3 */
  readonly times?: number;
  readonly pick?: PickPath;
  readonly body?: string;
  readonly limitMs?: number;
  /** In place of arrivals: this many users, who wait for every answer and then ask again. */
  readonly crowd?: number;
}

/** Counted from the tenth deadline after the onset to the sixteenth, beside a route with no work. */
export function overloaded(overload: Overload): Scene {
  const { name, dependency, contenders, crowd, body } = overload;
  const { times = 3, pick = ORDERS, limitMs = LIMIT_MS } = overload;
  const [fromMs, toMs] = [ONSET_MS + 10 * limitMs, ONSET_MS + 16 * limitMs];
  const everyMs = limitMs / 2;
  const heavy = (capacity: number, seed: number): Users => {
    if (crowd) {
      const load = closedLoop({ users: crowd, pick, fromMs: ONSET_MS, toMs, everyMs });
      return { silent: true, waitMs: 60_000, load };
    }
    const shots = schedule(times * capacity, toMs - ONSET_MS, seed, pick);
    return { body, load: openLoop(delayed(ONSET_MS, shots)) };
  };
  return {
    name,
    service: { dependency, limitMs },
    work: { pick, body },
    bulkhead: BULKHEAD,
    rivals: ['bulkhead'],
    contenders,
    perSecond: (capacity) =>
      (crowd ? (crowd * 1000) / limitMs : times * capacity) +
      (dependency.includes('callee') ? capacity : 0),
    users: (capacity, seed) => [
      heavy(capacity, seed),
      { load: openLoop(schedule(10, toMs, seed + 100, always('/about'))) },
      { body, load: openLoop(schedule(capacity / 2, ONSET_MS, seed + 200, pick)) },
    ],
    score: ([results = [], bystander = []], capacity) => ({
      [SHARE]: shareOfCapacity(results, [fromMs, toMs], capacity, pick),
      'Lost on a route that needs no dependency': lost(bystander).length,
    }),
  };
}

export function atTwoLoads(dependency: Dependency): Scene[] {
  return [1.2, 3].map((times) =>
    overloaded({ name: `${dependency}, ${times}x`, dependency, times }),
  );
}

/** Letters only, so that nothing in it looks like an id. */
function wordOf(number: number): string {
  return [...String(number)].map((digit) => 'abcdefghij'[Number(digit)]).join('');
}

export const pools = suiteOf(
  'a pool that timebound cannot see, from ten deadlines after the onset',
  UNSEEN.flatMap(atTwoLoads),
);

export const traffic = suiteOf('other traffic on such a pool, from ten deadlines after the onset', [
  overloaded({ name: '130 users who wait, mysql2', dependency: 'mysql2', crowd: 130 }),
  overloaded({ name: 'POSTs, Sequelize, 3x', dependency: 'Sequelize', body: '{"item":1}' }),
  overloaded({
    name: 'A different slug in every path, mysql2, 3x',
    dependency: 'mysql2',
    pick: (random) => `/${wordOf(Math.floor(random * 1e9))}${WORK}`,
  }),
  overloaded({
    name: '20 routes on one pool, pg, 3x',
    dependency: 'pg',
    pick: (random) => `/api/${wordOf(Math.floor(random * 20))}${WORK}`,
  }),
]);

export const adapters = suiteOf(
  'a dependency with an adapter, from ten deadlines after the onset',
  (['A callee through axios', 'A callee through fetch', 'pg with deadlinePool'] as const).map(
    (dependency) => overloaded({ name: `${dependency}, 3x`, dependency }),
  ),
);

function stalled(dependency: Dependency): Scene {
  const stallMs = 6 * LIMIT_MS;
  const overAtMs = ONSET_MS + stallMs;
  return {
    name: dependency,
    service: { dependency, limitMs: LIMIT_MS },
    work: { pick: ORDERS },
    bulkhead: BULKHEAD,
    rivals: ['bulkhead'],
    event: { atMs: ONSET_MS, stallMs },
    perSecond: (capacity) => capacity,
    users: (capacity, seed) => [
      { load: openLoop(schedule(0.8 * capacity, overAtMs + 10 * LIMIT_MS, seed, ORDERS)) },
      { load: openLoop(schedule(10, overAtMs + 10 * LIMIT_MS, seed + 100, always('/about'))) },
    ],
    score: ([results = [], bystander = []]) => ({
      'Lost, from four deadlines after the stall to ten': lost(results, overAtMs + 4 * LIMIT_MS)
        .length,
      'Deadlines until all are served':
        ((lost(results, overAtMs).at(-1)?.atMs ?? overAtMs) - overAtMs) / LIMIT_MS,
      'Lost on a route that needs no dependency': lost(bystander).length,
    }),
  };
}

export const stall = suiteOf(
  'at 0.8 of capacity, after the dependency has stood still for six deadlines',
  UNSEEN.map(stalled),
);

const OTHER_SHAPES: Overload[] = [
  { name: 'Two queries in turn', dependency: 'mysql2', pick: always('/orders?/use/25/use/25') },
  { name: 'Four queries at once', dependency: 'mysql2', pick: always('/orders?/use/20x4') },
  {
    name: 'Queries of 25 ms and 250 ms',
    dependency: 'mysql2',
    pick: mix(0.1, '/orders?/use/250', '/orders?/use/25'),
  },
  {
    name: 'Queries of 25 ms and 250 ms, with deadlinePool',
    dependency: 'pg with deadlinePool',
    pick: mix(0.1, '/orders?/use/250', '/orders?/use/25'),
  },
  {
    name: 'Half of the requests come from a cache',
    dependency: 'mysql2',
    pick: mix(0.5, '/orders', `/orders${WORK}`),
  },
  { name: 'A saturated loop as well', dependency: 'mysql2', pick: always('/orders?/use/50/cpu/8') },
  { name: 'A query takes half the limit', dependency: 'mysql2', pick: always('/orders?/use/200') },
  { name: '10 times capacity', dependency: 'mysql2', times: 10 },
];

export const shapes = suiteOf(
  'other shapes of load on a pool, at 3 times capacity unless stated',
  OTHER_SHAPES.map((shape) =>
    overloaded({ ...shape, contenders: ['timebound', 'bare', 'bulkhead'] }),
  ),
);
