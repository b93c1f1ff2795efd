// timebound with its defaults.

import { bulkhead, currentDeadline, isDeadlineExceeded, onEvent } from 'timebound';
import { deadlineInterceptor } from 'timebound/axios';
import { deadline as expressDeadline } from 'timebound/express';
import { deadline as koaDeadline } from 'timebound/koa';
import { type Account, LIMIT_MS, POOL_SIZE } from '../protocol.ts';
import type { Stack } from './stack.ts';

const database = bulkhead({ name: 'database', max: POOL_SIZE });

let lastAccount: Account = [];
onEvent((event) => {
  if (event.type === 'request.expired') lastAccount = event.spent;
});

export const stack: Stack = {
  express: [expressDeadline({ limitMs: LIMIT_MS })],
  koa: [koaDeadline({ limitMs: LIMIT_MS })],
  equip: (client) => void client.interceptors.request.use(deadlineInterceptor()),
  signal: () => currentDeadline()?.signal,
  isOutOfTime: isDeadlineExceeded,
  query: (run) => database.run(run),
  lastAccount: () => lastAccount,
};
