import type { AxiosInstance } from 'axios';
import type { RequestHandler } from 'express';
import type { Middleware } from 'koa';
import type { Account, Side } from '../protocol.ts';

/** All that differs between the two sides. */
export interface Stack {
  express: RequestHandler[];
  koa: Middleware[];
  equip(client: AxiosInstance): void;
  /** The signal that stops the current request's work. */
  signal(): AbortSignal | undefined;
  /** Whether an error is best left to the middleware to answer. */
  isOutOfTime(error: unknown): boolean;
  /** Runs a query on the database. */
  query(run: () => Promise<void>): Promise<void>;
  lastAccount(): Account;
}

/** Loads one side only, so that a plain process pays nothing for timebound. */
export async function loadStack(side: Side): Promise<Stack> {
  const loading = side === 'plain' ? import('./plain.ts') : import('./timebound.ts');
  return (await loading).stack;
}
