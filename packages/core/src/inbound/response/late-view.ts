// Middleware decides by the response: `if (!res.headersSent) refuse()`, `if (ctx.status !== 401)
// next()`, or an error handler that gives up on a sent reply before it has rolled back. Our reply
// must not make those decisions for it. So a late handler sees what it has sent itself, and only the
// response's own events, where access logs listen, show what the caller got.

import type { ServerResponse } from 'node:http';
import { after, around, before, pin } from '../../support/patch';
import { isReadByFastify } from './fastify-reader';

/** How far the handler had got when it was answered for. */
export interface Progress {
  readonly status: number;
  readonly headersSent: boolean;
  /** Whether it is piping to the response, or waits for its end. */
  readonly ending: boolean;
}

export function progressOf(res: ServerResponse): Progress {
  // Koa starts every response at 404.
  const status = res.statusCode === 404 ? 200 : res.statusCode;
  // on-finished, which access logs and Koa use, listens for 'end' too.
  const waiting = res.listenerCount('end') - (Reflect.get(res, '__onFinished') ? 1 : 0);
  const ending = waiting > 0 || res.listenerCount('unpipe') > 0;
  return { status, headersSent: res.headersSent, ending };
}

/** Call once the response is sealed. */
export function hideReply(res: ServerResponse, progress: Progress, isWriting: () => boolean): void {
  const sent = res.statusCode;
  let { status, headersSent, ending: ended } = progress;
  let observed = false;
  let isClosed = false;
  let endedWriting = false;
  res.once('close', () => (isClosed = true));
  // A cancelled handler's success must not pass for one that its client has received.
  const showsOwnStatus = (): boolean =>
    (status >= 300 && status < 500) || (isClosed && (endedWriting || isWriting()));

  before(res, ['writeHead'], (given) => (status = given as number));
  after(res, ['writeHead', 'flushHeaders', 'write'], () => (headersSent = true));
  before(res, ['end', 'destroy'], () => (ended = true));
  before(res, ['end'], () => (endedWriting ||= isWriting()));
  // A source is stopped, and a writer is failed, so no end will come of either.
  for (const event of ['pipe', 'error']) res.on(event, () => (ended = true));
  // `finished` and `pipeline` listen for this, and take our reply for the handler's own.
  res.on('newListener', (event) => (ended ||= event === 'end'));
  // On a response that is closed already, they read this and add no listener.
  const prototype = Object.getPrototypeOf(res) as object;
  pin(res, 'writableFinished', () => {
    const isFinished = Reflect.get(prototype, 'writableFinished', res) as boolean;
    ended ||= isFinished && !observed;
    return isFinished;
  });

  pin(res, 'headersSent', () => observed || headersSent || ended);
  const getWritableEnded = (): boolean => observed || ended || isReadByFastify(getWritableEnded);
  pin(res, 'writableEnded', getWritableEnded);
  Object.defineProperty(res, 'statusCode', {
    get: (): number => (!observed && showsOwnStatus() ? status : sent),
    set: (given: number) => (status = given),
  });
  around(res, ['emit'], (emit, [event]) => {
    const wasObserved = observed;
    observed ||= event === 'finish' || event === 'close';
    try {
      return emit();
    } finally {
      observed = wasObserved;
    }
  });
}
