// What the demo and its service processes both know.

/** The time in which either kind of chain promises its user an answer. */
export const LIMIT_MS = 1000;

/** What each service but the last spends on its own work before it calls the next. */
export const HOP_WORK_MS = 20;

/** What one request costs the service in the overload scene. */
export const CPU_MS = 5;

/** The stand-in for a database: its connections, and how long a query holds one. */
export const POOL_SIZE = 5;
export const QUERY_MS = 40;

/** The two set-ups that are compared, each a file in `services/`. */
export const SIDES = ['plain', 'timebound'] as const;
export type Side = (typeof SIDES)[number];
export type BySide<Value> = Record<Side, Value>;

/** How a hop treats a request: it works, then calls the next hop or answers with a status. */
export type Role = { workMs: number } & ({ next: string } | { status: number });

/** One request's stay in a hop. It worked until `workedUntil`, then waited for the next hop. */
export interface Span {
  startedAt: number;
  workedUntil: number;
  endedAt: number;
}

/** Where the time of a request went, as a service's `request.expired` event gives it. */
export type Account = readonly { name: string; ms: number }[];

/**
 * A hop answers `play` with `true`, `report` with its spans once it has no work left, and `account`
 * with that of its last request to run out of time.
 */
export type Command = { type: 'play'; role: Role } | { type: 'report' } | { type: 'account' };

/** Milliseconds on the system's monotonic clock, which all processes share. */
export function now(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}
