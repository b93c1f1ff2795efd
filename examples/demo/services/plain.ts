// The usual set-up, tuned to match timebound: the same time to answer, attempts and backoff.

import axiosRetry from 'axios-retry';
import { HOP_WORK_MS, LIMIT_MS } from '../protocol.ts';
import type { Stack } from './stack.ts';

export const stack: Stack = {
  express: [],
  koa: [],
  equip(client) {
    // axios-retry shares this among the attempts, and does not retry once it has run out.
    client.defaults.timeout = LIMIT_MS - HOP_WORK_MS;
    axiosRetry(client, { retries: 2, retryDelay: (n) => Math.random() * 25 * 2 ** (n - 1) });
  },
  signal: () => undefined,
  isOutOfTime: () => false,
  query: (run) => run(),
  lastAccount: () => [],
};
