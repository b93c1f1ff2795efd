// The process's door, with the clock and the events that door.ts knows nothing of.

import { Alarm } from '../deadline/alarm';
import { now } from '../deadline/clock';
import { track } from '../queue/bottlenecks';
import { events } from '../support/events';
import { processWide } from '../support/process-wide';
import { Door, type DoorLimit } from './door';

const REVIEWS_PER_DEADLINE = 8;

/** One for the process, since the routes of any of its `deadline()`s may share a pool. */
export const door: Door = processWide('door', () => {
  const created = new Door({
    onLimited({ route }, limit, isNew): void {
      if (isNew) keepReviewing(limit);
      const reason = limit.isRelapse ? 'relapse' : 'unanswered';
      events.publish({ type: 'door.limited', routes: [route], reason });
    },
    onLifted({ lanes }, reason): void {
      const routes = [...new Set([...lanes].map(({ route }) => route))];
      events.publish({ type: 'door.lifted', routes, reason });
    },
  });
  track(created);
  return created;
});

function keepReviewing(limit: DoorLimit): void {
  const onAlarm = (): void => {
    door.review(limit, now());
    if (door.limits.has(limit)) keepReviewing(limit);
  };
  new Alarm({ onAlarm }, now() + limit.allowedMs / REVIEWS_PER_DEADLINE, false);
}
