import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import { now } from '../deadline/clock';
import { closingOf } from '../deadline/closing';
import { checkIntervalMs } from './node-timers';
import type { OpenSockets } from './open-sockets';
import { responseOn } from './socket-internals';

interface ReadLimits {
  readonly readHeaderMs: number;
  readonly readMs: number;
}

/**
 * Lets `close()` finish. Node stops checking its read limits there, so one silent client would hold
 * the process for ever, and it keeps a connection that was busy at the time for the whole idle limit.
 */
export function drainOnClose(server: Server, sockets: OpenSockets, limits: ReadLimits): void {
  const { close } = server;
  closingOf(server).waitsForAll = true;
  server.close = (callback): Server => {
    if (server.listening) drain(server, sockets, limits);
    return sparingUnsentBodies(sockets, () => close.call(server, callback));
  };
}

/** Node's `close()` takes a response for done once `end()` is called, and drops what is unsent. */
function sparingUnsentBodies<Result>(sockets: OpenSockets, close: () => Result): Result {
  const sending: ServerResponse[] = [];
  sockets.forEach((socket) => {
    const res = responseOn(socket);
    if (res?.writableEnded) sending.push(res);
  });
  for (const res of sending) res.finished = false;
  const result = close();
  for (const res of sending) res.finished = true;
  return result;
}

function drain(server: Server, sockets: OpenSockets, { readHeaderMs, readMs }: ReadLimits): void {
  const closedAt = now();
  const onRequest = (_req: IncomingMessage, res: ServerResponse): void => makeLast(res);
  server.prependListener('request', onRequest);
  sockets.forEach((socket) => makeLast(responseOn(socket)));

  const stopChecking = sockets.checkEvery(checkIntervalMs(readHeaderMs), (socket) => {
    const res = responseOn(socket);
    if (res?.req.complete) return;
    if (now() - closedAt >= (res ? readMs : readHeaderMs)) socket.destroy();
  });

  const stop = (): void => {
    stopChecking();
    server.off('request', onRequest).off('close', stop).off('listening', stop);
  };
  server.on('close', stop).on('listening', stop);
}

/** Has the response say `Connection: close`, if its headers have yet to be written. */
function makeLast(res: ServerResponse | undefined): void {
  if (res && !res.headersSent) res.shouldKeepAlive = false;
}
