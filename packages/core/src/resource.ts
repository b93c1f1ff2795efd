// What the adapter of a pooled resource, such as a database, is written on.

import * as clock from './deadline/clock';
import * as ambient from './deadline/context';
import * as scope from './deadline/scope';

export { type Alarm, alarmAt } from './deadline/alarm';
export { isConnectionCallback, noteOwnerlessWrite, readsConnection } from './deadline/connections';
export { isExemptFromDeadline } from './deadline/context';
export { twinOf } from './deadline/errors';
export { isCancelledAtMargin } from './deadline/fallback-margin';
export type { Scope, Watcher } from './deadline/scope';
export type { ServedRequest } from './deadline/served-request';
export {
  hasFailedByDeadline,
  hasFailedWork,
  mayFollowFromDeadline,
  provenanceOf,
  shield,
  shieldStreams,
} from './deadline/shield';
export { Task } from './deadline/task';
export { Slots } from './queue/slots';
export { keepTraceable } from './support/causes';
export { markPatched, type Method, methodUnder, pin } from './support/patch';
export { setImmediate } from './support/real-timers';

// Not re-exports, which compile to getters: every statement needs these.
export import context = ambient.context;
export import currentScope = ambient.currentScope;
export import governing = scope.governing;
export import now = clock.now;
