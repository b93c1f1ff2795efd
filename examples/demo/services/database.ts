import { setTimeout as sleep } from 'node:timers/promises';
import { POOL_SIZE, QUERY_MS } from '../protocol.ts';

/** Stands in for a database behind a pool: a few connections, first come, first served. */
export class StandInDatabase {
  private free = POOL_SIZE;
  private readonly waiting: (() => void)[] = [];

  async query(): Promise<void> {
    if (this.free > 0) this.free--;
    else await new Promise<void>((resolve) => this.waiting.push(resolve));
    await sleep(QUERY_MS);
    const next = this.waiting.shift();
    if (next) next();
    else this.free++;
  }
}
