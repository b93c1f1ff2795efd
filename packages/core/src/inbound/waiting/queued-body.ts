// A client may send a whole write and close, as a beacon does. A handler that starts at once has
// read the body by the time that Node sees the close. For one that is queued, Node would discard the
// body, and body parsers would take it for read. So the connection's end waits in the queue too.

import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';

interface Hold {
  requests: number;
  ended: boolean;
}

const holds = new WeakMap<Socket, Hold>();

/**
 * Keeps the body of `req` for its handler, until the returned function is called as that starts.
 *
 * @param pastHangUp Whether the handler will run even if its caller has gone.
 */
export function holdBody(req: IncomingMessage, pastHangUp: boolean): () => void {
  // Earlier middleware is listening to the body, which would flow past the parser that is to come.
  const flowing = req.readableFlowing === true;
  if (flowing) req.pause();
  const release = pastHangUp ? keepPastHangUp(req) : undefined;
  return () => {
    if (flowing) req.resume();
    release?.();
  };
}

function keepPastHangUp(req: IncomingMessage): (() => void) | undefined {
  if (req.httpVersionMajor >= 2) {
    // Moves it out of the stream, which a reset destroys.
    req.read(0);
    return undefined;
  }
  const { socket } = req;
  const hold = holds.get(socket) ?? holdEnd(socket);
  hold.requests++;
  return () =>
    void setImmediate(() => {
      if (--hold.requests > 0 || !hold.ended) return;
      socket.push(null);
      socket.read(0);
    });
}

function holdEnd(socket: Socket): Hold {
  const hold = { requests: 0, ended: false };
  const { push } = socket;
  socket.push = (chunk: unknown, encoding): boolean => {
    hold.ended = chunk === null && hold.requests > 0;
    return !hold.ended && push.call(socket, chunk, encoding);
  };
  holds.set(socket, hold);
  return hold;
}
