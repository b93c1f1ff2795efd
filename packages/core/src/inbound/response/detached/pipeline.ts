// Node sends the responses of a connection in order, each when the one before it has finished. A
// detached response must not delay the next, nor wait for the previous one, and Node has no method
// that advances a connection. So Node's own 'finish' listener is removed from `res`, and is called
// when the timeout response has been sent.

import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { NullSink } from './null-sink';

/** Node 26 has had both names. */
const NODE_FINISH_LISTENER = /^(onResponseFinish|bound resOnFinish)$/;

interface PipelinedExchange {
  readonly req: IncomingMessage;
  /** Its socket is a view of `sink` already. */
  readonly res: ServerResponse;
  readonly sink: NullSink;
  /** Whether the responses before it have been sent. */
  readonly hadSocket: boolean;
}

export function findFinishListener(res: ServerResponse): (() => void) | undefined {
  const listeners = res.listeners('finish') as (() => void)[];
  return listeners.find(({ name }) => NODE_FINISH_LISTENER.test(name));
}

/**
 * Lets `res` finish independently of the other responses on its connection.
 *
 * @param send Sends the timeout response, and may then call `advance` to start the next response.
 */
export function leavePipeline(
  { req, res, sink, hadSocket }: PipelinedExchange,
  send: (advance: () => void) => void,
): void {
  const onFinish = findFinishListener(res) as () => void;
  res.off('finish', onFinish).prependOnceListener('finish', () => {
    if (req.readableFlowing === null) req.resume();
    sink.destroy();
  });

  const advance = (): void => callWithoutEffects(onFinish, req, res);
  if (hadSocket) return send(advance);
  res.assignSocket = (socket: Socket): void => {
    Object.assign(socket, { _httpMessage: res });
    res.emit('socket', res.socket);
    send(advance);
  };
}

/** `onFinish` would discard an unread body, remove the socket, and close `res` on the next tick. */
function callWithoutEffects(onFinish: () => void, req: IncomingMessage, res: ServerResponse): void {
  const { socket, closed } = res;
  Object.assign(req, { _dump(): void {} });
  // The handler's own `Connection: close` has not been sent.
  Object.assign(res, { _closed: true, _last: false });
  onFinish.call(res);
  Object.assign(res, { socket });
  process.nextTick(() => Object.assign(res, { _closed: closed || res.destroyed }));
}
