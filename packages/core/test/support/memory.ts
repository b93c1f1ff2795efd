import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { until } from './servers';

/** Collects garbage until `condition` holds. */
export function collectUntil(condition: () => unknown) {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  return until(() => (collect(), condition()));
}
