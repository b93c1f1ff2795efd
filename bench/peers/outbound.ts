// One axios client behind each way of limiting and retrying a call.

import axios, { type CreateAxiosDefaults } from 'axios';
import axiosRetry from 'axios-retry';
import { ExponentialBackoff, handleAll, retry, timeout, TimeoutStrategy, wrap } from 'cockatiel';
import { type CallOptions, deadlineInterceptor } from 'timebound/axios';
import { outboundLimit } from './hand-written';

export type OutboundPeer = 'bare' | 'axios-retry' | 'cockatiel' | 'hand-written' | 'timebound';
export type Get = (path: string) => Promise<unknown>;

/** Each peer that retries makes three attempts, of `attemptTimeoutMs` if that is given. */
export function clientFor(
  peer: OutboundPeer,
  config: CreateAxiosDefaults,
  options: CallOptions = {},
): Get {
  const { attemptTimeoutMs } = options;
  const client = axios.create({ ...config, proxy: false });
  if (peer === 'timebound') client.interceptors.request.use(deadlineInterceptor(options));
  if (peer === 'axios-retry' || peer === 'hand-written') {
    client.defaults.timeout = attemptTimeoutMs ?? 0;
    axiosRetry(client, {
      retries: 2,
      shouldResetTimeout: true,
      retryCondition: (error) =>
        error.code === 'ECONNABORTED' || axiosRetry.isRetryableError(error),
    });
  }
  if (peer === 'hand-written') {
    client.interceptors.request.use((request) => {
      const limit = outboundLimit();
      request.headers.set('X-Timeout-Ms', limit?.header);
      request.signal = limit?.signal;
      return request;
    });
  }
  if (peer !== 'cockatiel') return (path) => client.get(path);

  const policy = wrap(
    retry(handleAll, { maxAttempts: 2, backoff: new ExponentialBackoff({ initialDelay: 25 }) }),
    timeout(attemptTimeoutMs ?? 30_000, TimeoutStrategy.Aggressive),
  );
  return (path) => policy.execute(({ signal }) => client.get(path, { signal }));
}
