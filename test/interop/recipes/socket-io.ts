import { isDeadlineExceeded, withDeadline } from 'timebound';

/** Makes a listener that runs `handler` under a deadline, and acknowledges with its outcome. */
export function limited(limitMs: number, handler: (payload: unknown) => Promise<unknown>) {
  return async (...args: unknown[]): Promise<void> => {
    // The client chooses the arguments, and may have asked for no acknowledgement.
    const ack = typeof args.at(-1) === 'function' ? args.pop() : undefined;
    let reply;
    try {
      reply = { result: await withDeadline(limitMs, () => handler(args[0])) };
    } catch (error) {
      if (!isDeadlineExceeded(error)) console.error(error);
      reply = { error: isDeadlineExceeded(error) ? 'timeout' : 'failed' };
    }
    if (typeof ack === 'function') ack(reply);
  };
}
