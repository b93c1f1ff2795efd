// The two ways to send the timeout response. If the request's work continues, it is sent beside `res`,
// and the handler observes nothing. If the work is cancelled, it is sent on `res`, which is then sealed.

import { OutgoingMessage } from 'node:http';
import type { Exchange } from '../exchange';
import type { Notes } from '../request/notes';
import { isClosed } from './close';
import { canDetachHttp1, detachHttp1 } from './detached/http1';
import { detachHttp2 } from './detached/http2';
import { hasBegun } from './head';
import { type Cause, replyFor } from './reply';
import { copyHeaders, getBody, setReplyHeaders } from './reply-head';
import type { Reply } from './reply-types';
import type { LateHandler } from './seal';
import { refuse, takeOver } from './take-over';

/**
 * Sends the timeout response without ending `res`, which discards all further output.
 *
 * @returns Whether that was possible. The client of a mock response reads the result from `res` itself.
 */
export function answerDetached(request: Exchange, cause: Cause): boolean {
  const { req, res, scope, closing } = request;
  if (isClosed(request)) return true;
  const isHttp2 = req.httpVersionMajor >= 2;
  if (!(isHttp2 ? 'stream' in res : closing && canDetachHttp1(res))) return false;

  const message = new OutgoingMessage();
  const reply = prepareReply(request, cause, false, message);
  // `onTimeout` has written to `res`.
  if (hasBegun(res)) return false;
  copyHeaders(res, message);
  setReplyHeaders(message, reply);
  const response = {
    status: reply.status,
    headers: message.getHeaders(),
    body: getBody(req, reply),
  };
  // The listeners that are added must not cause a warning about the handler's own.
  res.setMaxListeners(Infinity);
  if (isHttp2) detachHttp2(req, res, response, scope.reason);
  else detachHttp1(req, res, response, scope.reason);
  return true;
}

/**
 * Ends `res` with the timeout response.
 *
 * @param handler `undefined` if none has run, and none will hear of it.
 * @returns What to call once that handler has ended, or its work is stopped.
 */
export function answer(
  request: Exchange,
  cause: Cause,
  handler: LateHandler | undefined,
): (() => void) | undefined {
  const reply = prepareReply(request, cause, handler !== undefined, request.res);
  const closeLate = handler ? takeOver(request, reply, handler) : void refuse(request, reply);
  request.adapter.afterReply?.(request.req);
  return closeLate;
}

/** Calls `onTimeout` at most once, though a detached response is ended with the same reply later. */
function prepareReply(
  request: Exchange,
  cause: Cause,
  hasHandler: boolean,
  message: OutgoingMessage,
): Reply {
  try {
    request.adapter.beforeReply?.(request.req, hasHandler, message);
  } catch {
    // One of the handler's headers is not fit to send, and the reply must go out all the same.
  }
  return ((request.notes as Notes).timeoutReply ??= replyFor(request, cause));
}
