import { AsyncLocalStorage } from 'node:async_hooks';
import { processWide } from '../support/process-wide';

/** One store for all scopes, shared by all installed copies. */
export const store = processWide('context', () => new AsyncLocalStorage<unknown>());
