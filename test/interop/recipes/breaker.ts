import axios from 'axios';
import CircuitBreaker from 'opossum';
import { type DeadlineExceededError, isDeadlineExceeded } from 'timebound';
import { deadlineInterceptor } from 'timebound/axios';

const client = axios.create();
client.interceptors.request.use(deadlineInterceptor({ timeoutMs: 500 }));

export function isCalleesFault(error: unknown): boolean {
  if (!axios.isAxiosError(error) || axios.isCancel(error)) return false;
  if (!isDeadlineExceeded(error)) return (error.response?.status ?? 500) >= 500;
  // Only the call's own limits are the same for every caller.
  const { limit } = error.cause as DeadlineExceededError;
  return limit === 'call' || limit === 'attempt';
}

export const breaker = new CircuitBreaker((url: string) => client.get<unknown>(url), {
  errorFilter: (error) => !isCalleesFault(error),
  timeout: false,
  volumeThreshold: 5,
});
