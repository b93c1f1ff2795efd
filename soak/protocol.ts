// What passes between the processes of a run.

import type { DeadlineOptions } from 'timebound';
import type { MariadbServer } from '../packages/mysql2/test/support/mariadb-server';
import type { FrameworkName } from '../test/drivers/programs/frameworks';
import type { Findings } from './findings';

/** A service's only argument, as JSON. It answers with its port. */
export interface Setup {
  readonly hop: number;
  readonly seed: number;
  readonly requests: number;
  readonly overrides: Overrides;
  readonly storePort: number;
  readonly nextPort: number | undefined;
}

/** The same, for a service that writes pairs. */
export interface PairsSetup extends Pick<Setup, 'seed' | 'overrides' | 'storePort'> {
  readonly framework: FrameworkName;
  readonly database: MariadbServer['config'];
}

/** It tells of each thing as it happens, since it does not wait to be asked before it exits. */
export type PairsMessage = { readonly port: number } | { readonly saw: string };

/** Options of `deadline()` that give up a guarantee, to show that its check can fail. */
export type Overrides = Pick<DeadlineOptions, 'graceMs' | 'cancelOnDisconnect' | 'assumeWrites'>;

/** What a service holds beyond what it held before its first request. */
export type Leftovers = Record<'timers' | 'sockets' | 'listeners', number>;

/** What a service answers to each message, after closing its idle connections. */
export interface Inspection {
  readonly findings: Findings;
  readonly leftovers: Leftovers;
  /** Measured only when the message is `weigh`. */
  readonly heapBytes: number | undefined;
}

export type Question = 'look' | 'weigh';

/** Response: the id of the request that it answers. */
export const ID_HEADER = 'x-soak-id';
/** Request: the same on every attempt of a call, so that the callee can count the repeats. */
export const CALL_HEADER = 'x-soak-call';
/** Request: the most time that the sender's own request can have had left when it made the call. */
export const LEFT_HEADER = 'x-soak-left';
