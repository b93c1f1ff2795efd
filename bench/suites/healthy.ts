// Load that fits, in shapes that could be taken for overload.

import { lost } from '../lib/goodput';
import { always, burst, mix, openLoop, type PickPath, schedule, type Shot } from '../lib/load';
import { type Scene, type Setting, suiteOf, type Users } from '../lib/scenes';

interface Clients extends Omit<Users, 'load'> {
  readonly shots: (seed: number) => Shot[];
  /** Their own losses do not count, since they ask for what cannot be done. */
  readonly uncounted?: boolean;
}

const DURATION_MS = 3000;
const CPU = always('/cpu/5');
const UNEVEN = mix(0.1, '/cpu/41', '/cpu/1');
const UNEVEN_QUERIES = mix(0.1, '/orders?/use/220', '/orders?/use/20');

function steady(perSecond: number, pick: PickPath): Clients['shots'] {
  return (seed) => schedule(perSecond, DURATION_MS, seed, pick);
}

function scene(name: string, service: Partial<Setting>, ...all: Clients[]): Scene {
  return {
    name,
    service: { limitMs: 250, ...service },
    rivals: ['bare'],
    perSecond: () => (1000 * all.flatMap(({ shots }) => shots(1)).length) / DURATION_MS,
    users: (_, seed) =>
      all.map(({ shots, ...own }, i) => ({
        connections: 'kept',
        ...own,
        load: openLoop(shots(10 * seed + i)),
      })),
    score(results): Record<string, number> {
      const counted = results.filter((_, i) => !all[i]?.uncounted).flat();
      return { 'Lost, %': (100 * lost(counted).length) / counted.length };
    },
  };
}

export const healthy = suiteOf('a service that is not overloaded', [
  scene(
    'A burst at 0.7x, beside hang-ups',
    { limitMs: 1000 },
    { shots: steady(130, CPU) },
    { shots: () => burst(120, 1000, '/cpu/5') },
    { shots: steady(5, CPU), connections: 'growing', silent: true, waitMs: 20, uncounted: true },
  ),
  scene(
    'Uneven work at 0.6x, beside 100 ms deadlines',
    { limitMs: 1000 },
    { shots: steady(90, UNEVEN) },
    { shots: steady(25, UNEVEN), waitMs: 100, uncounted: true },
  ),
  scene(
    'A 200 ms API, beside 100 jobs of 30 s',
    { limitMs: 200, jobLimitMs: 30_000 },
    { shots: steady(50, always('/cpu/2')) },
    { shots: () => burst(100, 1000, '/jobs/cpu/10'), silent: true, waitMs: 30_000 },
  ),
  scene('800/s of pure I/O', {}, { shots: steady(800, always('/io/100')) }),
  scene('Slow and fast routes', {}, { shots: steady(400, mix(0.02, '/cpu/40', '/cpu/0.2')) }),
  scene('A cold start', {}, { shots: steady(200, always('/io/10/cpu/2')), connections: 'fresh' }),
  scene(
    'Beside a job that blocks for 60 ms in every 70',
    { background: { ms: 60, everyMs: 70 } },
    { shots: steady(300, always('/io/10')) },
  ),
  scene(
    'Beside a job that blocks for 40 ms in every turn',
    { limitMs: 1000, background: { ms: 40, everyMs: 1 } },
    { shots: steady(140, CPU) },
  ),
  scene(
    'A pool at 60%, beside 100 ms deadlines',
    { dependency: 'pg with deadlinePool', limitMs: 1000 },
    { shots: steady(40, UNEVEN_QUERIES) },
    { shots: steady(20, UNEVEN_QUERIES), waitMs: 100, uncounted: true },
  ),
  scene(
    'A pool, a 200 ms API and a batch of 100 jobs',
    { dependency: 'pg with deadlinePool', limitMs: 200, jobLimitMs: 30_000 },
    { shots: steady(32, always('/orders?/use/40')) },
    { shots: () => burst(100, 500, '/jobs?/use/40'), waitMs: 30_000 },
  ),
]);
