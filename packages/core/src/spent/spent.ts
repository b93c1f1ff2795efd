import { now } from '../deadline/clock';
import type { Limit } from '../deadline/errors';
import type { Account, TimeSheet } from '../deadline/served-request';
import type { CalleeLimit, SpentTime } from '../support/event-types';
import { HOP, isOwnLimit, MAX_ENTRIES } from '../wire/server-timing';

/** How many names a request gathers before the smallest are forgotten. */
const ROOM = 32;

interface Entry {
  /** The time counted up to `countedAt`. */
  ms: number;
  countedAt: number;
  /** How many pieces of work are in flight. */
  running: number;
}

/** Where one request's time went. A name's time runs while any work under that name is in flight. */
export class Spent implements TimeSheet {
  /** The latest limit that a service further down set for itself, and that ran out. */
  calleeLimit: CalleeLimit | undefined;
  private readonly entries = new Map<string, Entry>();
  private pruneAt = ROOM;

  /** Starts a piece of work. Each call needs one call of `end`. */
  begin(name: string, time = now()): void {
    const entry = this.entry(name);
    if (entry.running++ === 0) entry.countedAt = time;
  }

  end(name: string): void {
    const entry = this.entries.get(name);
    if (!entry?.running || --entry.running > 0) return;
    const time = now();
    entry.ms += time - entry.countedAt;
    entry.countedAt = time;
  }

  /** Counts work that took `ms` and has just ended, less what overlaps the name's earlier work. */
  add(name: string, ms: number): void {
    const entry = this.entry(name);
    if (entry.running > 0) return;
    const time = now();
    entry.ms = Math.max(ms, entry.ms + Math.min(ms, time - entry.countedAt));
    entry.countedAt = time;
  }

  /** Takes in the account that `callee` has just sent. */
  merge(callee: string, { spent, ranOut }: Account): void {
    for (const { name, ms } of spent) this.add(callee + HOP + name, ms);
    if (!ranOut) return;
    const service = ranOut.service === '' ? callee : callee + HOP + ranOut.service;
    this.calleeLimit = { ...ranOut, service };
  }

  /** The largest entries, largest first, with work in flight counted up to now. */
  list(): SpentTime[] {
    const time = now();
    const list: SpentTime[] = [];
    this.entries.forEach(({ ms: countedMs, countedAt, running }, name) => {
      const ms = Math.round(running > 0 ? countedMs + time - countedAt : countedMs);
      if (ms > 0) list.push({ name, ms });
    });
    return list.sort((a, b) => b.ms - a.ms).slice(0, MAX_ENTRIES);
  }

  /** What to tell our caller. `limit` is the one that ended the request, if one did. */
  account(limit?: Limit): Account {
    const own = limit && isOwnLimit(limit.kind) && limit.ms !== Infinity;
    const ranOut = own ? { service: '', limit: limit.kind, limitMs: limit.ms } : this.calleeLimit;
    return { spent: this.list(), ranOut };
  }

  private entry(name: string): Entry {
    let entry = this.entries.get(name);
    if (entry) return entry;
    if (this.entries.size >= this.pruneAt) this.prune();
    entry = { ms: 0, countedAt: -Infinity, running: 0 };
    this.entries.set(name, entry);
    return entry;
  }

  /** Work in flight is never forgotten, since it may turn out to be the slowest. */
  private prune(): void {
    const listed = new Set(this.list().map(({ name }) => name));
    for (const [name, { running }] of this.entries) {
      if (running === 0 && !listed.has(name)) this.entries.delete(name);
    }
    this.pruneAt = Math.max(ROOM, 2 * this.entries.size);
  }
}
