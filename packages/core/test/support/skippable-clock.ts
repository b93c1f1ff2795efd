import { Alarm } from '../../src/deadline/alarm';
import { afterTest } from './servers';

/** Gives a function that puts timebound's clock forward, until the test ends. */
export function skippableClock() {
  const clock = performance.now.bind(performance);
  let skippedMs = 0;
  const spy = jest.spyOn(performance, 'now').mockImplementation(() => clock() + skippedMs);
  afterTest(() => spy.mockRestore());
  return (ms: number) => {
    skippedMs += ms;
    // The one timer may still be set, by an earlier test, for a moment that has now been skipped.
    new Alarm({ onAlarm() {} }, -Infinity, false);
  };
}
