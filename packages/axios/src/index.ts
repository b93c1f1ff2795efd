import axios, { type InternalAxiosRequestConfig } from 'axios';
import type { CallOptions } from '../../core/src/outbound';
import { createInterceptor } from './interceptor';

export type { CallOptions };

declare module 'axios' {
  interface AxiosRequestConfig {
    /** Overrides the interceptor's options for this call; `false` leaves the call to plain axios. */
    deadline?: CallOptions | false;
  }
}

/**
 * A request interceptor that holds each call to the ambient deadline, passes on the time left, and
 * retries what is safe to retry within the budget. It may go anywhere among other interceptors.
 *
 * @example
 * client.interceptors.request.use(deadlineInterceptor({ attemptTimeoutMs: 300 }));
 */
export function deadlineInterceptor(
  options?: CallOptions,
): (config: InternalAxiosRequestConfig) => InternalAxiosRequestConfig {
  return createInterceptor(axios, options);
}
