import { bottlenecks } from '../../src/telemetry';
import { until } from './servers';

/** However its requests end, a test must leave nothing on the gauges of the loop and the door. */
export function expectQueuesToEmpty() {
  const load = () =>
    bottlenecks()
      .filter(({ kind }) => kind === 'loop' || kind === 'door')
      .flatMap(({ running, waiting }) => [running, waiting]);
  afterEach(() => until(() => load().every((count) => count === 0), 15_000));
}
