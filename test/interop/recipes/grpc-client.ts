import type { CallOptions, ClientUnaryCall, requestCallback } from '@grpc/grpc-js';
import { retry, type RetryContext, type RetryOptions } from 'timebound';

type Start<Reply> = (options: CallOptions, done: requestCallback<Reply>) => ClientUnaryCall;

export function callUnary<Reply>(start: Start<Reply>, options: RetryOptions): Promise<Reply> {
  const attempt = ({ signal, timeoutMs }: RetryContext): Promise<Reply> =>
    new Promise((resolve, reject) => {
      const deadline = Date.now() + timeoutMs;
      const call = start({ deadline }, (error, reply) => (error ? reject(error) : resolve(reply!)));
      signal.addEventListener('abort', () => call.cancel());
    });
  return retry(attempt, options);
}
