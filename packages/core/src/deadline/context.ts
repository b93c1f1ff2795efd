import type { AsyncLocalStorage } from 'node:async_hooks';
import { patch } from '../support/patch';
import { processWide } from '../support/process-wide';
import type { Deadline } from './deadline';
import { governing, type Scope } from './scope';
import { store } from './store';

/** Carries the scope that code was started in, which may be inert by now. */
export const context = store as AsyncLocalStorage<Scope | undefined>;

/** The context of `withoutDeadline`. It is inert from the start, and so governs nothing. */
const EXEMPT = processWide('exempt', () => ({ isInert: () => true }) as Scope);

/** Whether the running code is in `withoutDeadline`, as opposed to merely having no deadline. */
export function isExemptFromDeadline(): boolean {
  return context.getStore() === EXEMPT;
}

/** The scope that governs the running code. */
export function currentScope(): Scope | undefined {
  return governing(context.getStore());
}

/** Makes a method of `owner` run in `scope`, whoever calls it. */
export function bindMethod(owner: object, name: string, scope: Scope): void {
  patch(owner, name, (method) => {
    const bound = method.bind(owner);
    return (...args): unknown => context.run(scope, bound, ...args);
  });
}

/**
 * The deadline of the request or `withDeadline` step that the running code belongs to, or
 * `undefined` if there is none or its work has finished.
 */
export function currentDeadline(): Deadline | undefined {
  return currentScope();
}

/**
 * Runs `fn` with no deadline, so that neither expiry nor a disconnect stops what it starts. For work
 * that other requests share, and for pollers.
 *
 * @example
 * refresh ??= withoutDeadline(() => auth.post('/token', credentials));
 */
export function withoutDeadline<Result>(fn: () => Result): Result {
  return context.run(EXEMPT, fn);
}

/**
 * Says that the request being served is about to write, so that the rest of its work is seen through
 * past the deadline. For writes that use no connection, such as SQLite's or a file's, and for a GET
 * that writes. Outside a request it does nothing.
 *
 * @example
 * markWrite();
 * await appendFile(ledger, entry);
 */
export function markWrite(): void {
  currentScope()?.request?.noteWrite('marked');
}
