// A dependency with no limit of its own, so that refusing a request never helps another.

import { lost } from '../lib/goodput';
import { always, mix, openLoop, type PickPath, schedule } from '../lib/load';
import { type Scene, suiteOf, type Users } from '../lib/scenes';
import { BULKHEAD, LIMIT_MS } from './dependencies';

const PER_SECOND = 60;
const HANG = '60000';

/** How long a use takes, and for how many deadlines that holds. */
type Phase = readonly [deadlines: number, pickMs: PickPath];

const HEALTHY: Phase = [2, always('50')];
const TROUBLE: Phase[] = [
  [1, always(`${0.7 * LIMIT_MS}`)],
  [4, always(`${1.5 * LIMIT_MS}`)],
];

function between(fromShare: number, toShare: number): PickPath {
  return (random) => `${Math.round(LIMIT_MS * (fromShare + random * (toShare - fromShare)))}`;
}

/** `use` is a call through axios. `io` is a timer, of which timebound knows nothing. */
function scene(name: string, before: Phase[], pickMs: PickPath, kind: 'use' | 'io'): Scene {
  const phases: Phase[] = [...before, [8, pickMs]];
  const startOf = (index: number): number =>
    phases.slice(0, index).reduce((sum, [deadlines]) => sum + deadlines * LIMIT_MS, 0);
  const pathAt = (atMs: number, random: number): string => {
    const [, pick] = phases.findLast((_, index) => startOf(index) <= atMs) as Phase;
    return `/orders?/${kind}/${pick(random)}`;
  };
  return {
    name: `${name}, ${kind === 'use' ? 'through axios' : 'with no adapter'}`,
    service: { limitMs: LIMIT_MS, ...(kind === 'use' && { dependency: 'A callee with no limit' }) },
    bulkhead: BULKHEAD,
    rivals: ['bare'],
    perSecond: () => (kind === 'use' ? 3 : 1) * PER_SECOND,
    users(_, seed): Users[] {
      const draws = schedule(PER_SECOND, startOf(phases.length), seed, String);
      const shots = draws.map(({ atMs, path }) => ({ atMs, path: pathAt(atMs, Number(path)) }));
      return [{ load: openLoop(shots) }];
    },
    score([results = []]): Record<string, number> {
      const fromMs = startOf(before.length) + 3 * LIMIT_MS;
      const counted = results.filter(({ atMs, path }) => atMs >= fromMs && !path.endsWith(HANG));
      return { 'Lost, % of those that do not hang': (100 * lost(counted).length) / counted.length };
    },
  };
}

export const recovery = suiteOf('a dependency that has changed, from three deadlines on', [
  scene('Slower, at 60% of the limit', [HEALTHY], between(0.5, 0.7), 'use'),
  scene('Slower, at around the limit', [HEALTHY], between(0.75, 1.15), 'io'),
  scene('Hangs for 30%', [HEALTHY], mix(0.3, HANG, '50'), 'use'),
  scene('Hangs for 70%', [HEALTHY], mix(0.7, HANG, '50'), 'io'),
  scene('Recovered to 10% of the limit', TROUBLE, between(0.1, 0.1), 'io'),
  scene('Recovered to 35% of the limit', TROUBLE, between(0.35, 0.35), 'io'),
  scene('Recovered to 60% of the limit', TROUBLE, between(0.6, 0.6), 'use'),
  scene('Recovered to 85% of the limit', TROUBLE, between(0.85, 0.85), 'io'),
  scene('Recovered to between 10 and 70%', TROUBLE, between(0.1, 0.7), 'use'),
]);
