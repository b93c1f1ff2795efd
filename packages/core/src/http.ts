// `timebound/http`: the deadline for plain node:http, and all that an adapter for a framework needs.

import * as enter from './inbound/enter';

export type { Deadline } from './deadline/deadline';
export type { Adapter, Lifecycle } from './inbound/adapter';
export type { Enter } from './inbound/enter';
export { deadline } from './inbound/listener';
export type { DeadlineOptions, TimeoutReply } from './inbound/options';

// Not re-exports, which compile to getters: adapters call these for every handler.
export import createEntry = enter.createEntry;
export import isAmbient = enter.isAmbient;
export import lifecycleOf = enter.lifecycleOf;
export import runUnder = enter.runUnder;
export import runUnderOn = enter.runUnderOn;
