import { type handleUnaryCall, status } from '@grpc/grpc-js';
import { CallerGoneError, isDeadlineExceeded, withDeadline } from 'timebound';

export function unary<Request, Reply>(
  limitMs: number,
  handler: (request: Request) => Promise<Reply>,
): handleUnaryCall<Request, Reply> {
  return (call, done) => {
    const ms = Math.min(Number(call.getDeadline()) - Date.now(), limitMs);
    const caller = new AbortController();
    call.on('cancelled', () => caller.abort(new CallerGoneError()));
    withDeadline(ms, () => handler(call.request), { signal: caller.signal }).then(
      (reply) => done(null, reply),
      (error: Error) =>
        done(isDeadlineExceeded(error) ? { code: status.DEADLINE_EXCEEDED } : error),
    );
  };
}
