// One service of the chain. Both sides run this same handler.

import { setTimeout as sleep } from 'node:timers/promises';
import axios, { isAxiosError } from 'axios';
import { type Account, type Command, now, type Role, type Span } from '../protocol.ts';
import type { Stack } from './stack.ts';

export class Hop {
  private readonly client = axios.create({ proxy: false });
  private readonly spans: Span[] = [];
  private role: Role = { workMs: 0, status: 200 };
  private active = 0;
  private readonly stack: Stack;

  constructor(stack: Stack) {
    this.stack = stack;
    stack.equip(this.client);
  }

  /** Serves one request, and returns the status to reply with. */
  async handle(): Promise<number> {
    const { role } = this;
    const startedAt = now();
    let workedUntil: number | undefined;
    this.active++;
    try {
      // This stands for a query, or any other work that takes a signal.
      await sleep(role.workMs, undefined, { signal: this.stack.signal() });
      workedUntil = now();
      return 'next' in role ? (await this.client.get(role.next)).status : role.status;
    } catch (error) {
      if (this.stack.isOutOfTime(error)) throw error;
      return (isAxiosError(error) && error.response?.status) || 504;
    } finally {
      const endedAt = now();
      this.spans.push({ startedAt, workedUntil: workedUntil ?? endedAt, endedAt });
      this.active--;
    }
  }

  async obey(command: Command): Promise<true | Span[] | Account> {
    if (command.type === 'account') return this.stack.lastAccount();
    if (command.type === 'play') {
      this.role = command.role;
      return true;
    }
    // The first pause lets in a request that the hop above sent just before it gave up.
    do await sleep(10);
    while (this.active > 0);
    return this.spans.splice(0);
  }
}
