// Koa 3 listens for the errors of a body's stream only as it sends it. After our reply it never will,
// and a file that turns out to be missing would end the process.

import type { EventEmitter } from 'node:events';
import type { ParameterizedContext } from 'koa';

export function watchLateBodies(ctx: ParameterizedContext): void {
  const { response } = ctx;
  const prototype = Object.getPrototypeOf(response) as object;
  const watch = (): void => {
    const body = response.body as Partial<EventEmitter> | undefined;
    if (body?.listenerCount?.('error') === 0)
      body.on?.('error', (error: Error) => ctx.onerror(error));
  };
  watch();
  Object.defineProperty(response, 'body', {
    configurable: true,
    get: (): unknown => Reflect.get(prototype, 'body', response),
    set(body: unknown): void {
      Reflect.set(prototype, 'body', body, response);
      watch();
    },
  });
}
