// A service that runs out of its event loop.

import { lost, shareOfCapacity } from '../lib/goodput';
import { always, mix, openLoop, type PickPath, schedule } from '../lib/load';
import { type Scene, type Setting, suiteOf, type Users } from '../lib/scenes';

interface Overload extends Partial<Pick<Scene, 'bulkhead' | 'contenders'>> {
  readonly name: string;
  readonly pick?: PickPath;
  /** Times capacity. @default 3 */
  readonly times?: number;
  readonly users?: Omit<Users, 'load'>;
  readonly service?: Partial<Setting>;
  /** The loop is blocked for this long when the load starts. */
  readonly pauseMs?: number;
}

export const FROM_ONSET = 'Answered in time from the onset, % of capacity';

const LIMIT_MS = 250;
const DURATION_MS = 5000;
const CPU = always('/cpu/5');
const AFTER_IO = always('/io/20/cpu/5');
const BODY = JSON.stringify({ items: Array.from({ length: 200 }, (_, id) => ({ id })) });

/** Slots enough to keep the loop busy, and no more waiting than it serves in half the limit. */
const FOR_CPU = { slots: 4, queue: 16 };
const FOR_IO = { slots: 12, queue: 8 };

/**
 * The service is new, so the first figure counts both the onset and the compiler's warming up. A
 * pause is not counted, since it is no time in which to answer.
 */
function overloaded(overload: Overload): Scene {
  const { name, bulkhead, contenders, pick = CPU, times = 3, users, pauseMs = 0 } = overload;
  return {
    name,
    service: { limitMs: LIMIT_MS, ...overload.service },
    // Waiting takes nothing from the loop, so its capacity is that for the rest of the work.
    work: { pick: (random) => pick(random).replaceAll(/\/io\/\d+/g, ''), body: users?.body },
    bulkhead,
    contenders,
    rivals: ['bulkhead', 'overload-protection'],
    event: { atMs: 0, blockMs: pauseMs },
    perSecond: (capacity) => times * capacity,
    users(capacity, seed): Users[] {
      const load = openLoop(schedule(times * capacity, DURATION_MS, seed, pick));
      return [{ connections: 'kept', ...users, load }];
    },
    score: ([results = []], capacity) => ({
      [FROM_ONSET]: shareOfCapacity(results, [pauseMs, DURATION_MS], capacity, pick),
      'Answered in time in the second half, % of capacity': shareOfCapacity(
        results,
        [DURATION_MS / 2, DURATION_MS],
        capacity,
        pick,
      ),
    }),
  };
}

const MAIN: Overload[] = [
  { name: 'Kept-alive connections', bulkhead: FOR_CPU },
  {
    name: 'A growing pool, after a pause',
    users: { connections: 'growing' },
    pauseMs: 300,
    bulkhead: FOR_CPU,
  },
  { name: 'POST bodies of 2 kB', users: { body: BODY }, bulkhead: FOR_CPU },
  {
    name: 'No header, and a limit of 2 s',
    users: { silent: true, waitMs: LIMIT_MS },
    service: { limitMs: 2000 },
    bulkhead: FOR_CPU,
  },
  { name: 'A new connection each', users: { connections: 'fresh' }, bulkhead: FOR_CPU },
  { name: 'CPU after 20 ms of I/O', pick: AFTER_IO, bulkhead: FOR_IO },
  {
    name: 'CPU in three steps',
    pick: always('/io/5/cpu/2/io/10/cpu/2/io/5/cpu/2'),
    bulkhead: FOR_IO,
  },
  { name: 'Routes of 1 ms and 41 ms', pick: mix(0.1, '/cpu/41', '/cpu/1'), bulkhead: FOR_CPU },
];

const VARIED: Overload[] = [
  { name: 'Kept-alive connections', service: { framework: 'Koa' } },
  { name: 'CPU on both sides of 1 ms of I/O', pick: always('/cpu/2.5/io/1/cpu/2.5') },
  { name: 'CPU after I/O, new connections', pick: AFTER_IO, users: { connections: 'fresh' } },
  {
    name: 'CPU after 200 ms of I/O, a limit of 600 ms',
    pick: always('/io/200/cpu/5'),
    service: { limitMs: 600 },
  },
  {
    name: '1 ms of CPU at 2x, a limit of 100 ms',
    pick: always('/cpu/1'),
    times: 2,
    service: { limitMs: 100 },
  },
  { name: '150 ms of CPU, a limit of 1 s', pick: always('/cpu/150'), service: { limitMs: 1000 } },
];

export const loop = suiteOf('the event loop at 3 times capacity', MAIN.map(overloaded));

export const varied = suiteOf('other shapes of load on the event loop', VARIED.map(overloaded));

export const curve = suiteOf(
  'the event loop, by times capacity',
  [0.8, 1.2, 2, 4, 8].map((times) =>
    overloaded({
      name: `${times}`,
      times,
      contenders: ['timebound', 'bare', 'overload-protection'],
    }),
  ),
);

export const priority = suiteOf('critical requests on an overloaded event loop', [
  {
    name: 'Beside low-priority requests at 3x',
    service: { limitMs: LIMIT_MS },
    work: { pick: CPU },
    perSecond: (capacity): number => 3.3 * capacity,
    users: (capacity, seed): Users[] =>
      Object.entries({ critical: 0.3, low: 3 }).map(([level, times], i) => ({
        connections: 'kept',
        headers: { 'X-Priority': level },
        load: openLoop(schedule(times * capacity, DURATION_MS, seed + 100 * i, CPU)),
      })),
    score: ([critical = []]): Record<string, number> => ({
      'Lost, %': (100 * lost(critical).length) / critical.length,
    }),
  },
]);
