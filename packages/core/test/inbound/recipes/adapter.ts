import type { IncomingMessage, ServerResponse } from 'node:http';
import { createEntry, type DeadlineOptions } from 'timebound/http';

export function deadline(options: DeadlineOptions) {
  const enter = createEntry(options);
  return (req: IncomingMessage, res: ServerResponse, next: () => Promise<void>) =>
    new Promise<void>((resolve, reject) => {
      const lifecycle = enter(req, res, { onStop: () => resolve() });
      lifecycle.start(() => {
        const handlers = next();
        lifecycle.follow(handlers);
        handlers.then(resolve, (error) => {
          lifecycle.onError(error);
          if (lifecycle.absorb(error)) resolve();
          else reject(error);
        });
      });
    });
}
