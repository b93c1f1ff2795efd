// The 504 of a cancelled request is written while its handler is still running. Passing an error to the framework, or
// racing the handler's promise, both lose to that handler's next write. So the response is taken
// over in one tick: cleaned, written beneath the wrappers of `end`, and sealed.

import { type ServerResponse, STATUS_CODES } from 'node:http';
import type { Exchange } from '../exchange';
import { isUploading, leaveConnection, lingerOverUpload } from './connection';
import { retractHead } from './head';
import { failUnfinishedBody, keepBody } from './late-body';
import { LateEvents } from './late-events';
import { stopSources } from './late-streams';
import { hideReply, progressOf } from './late-view';
import { getBody, HANDLER_ONLY_HEADERS, setReplyHeaders } from './reply-head';
import type { Reply } from './reply-types';
import {
  type LateHandler,
  type LateWrite,
  sealBody,
  sealHeaders,
  sealPrototypeMethods,
  sealStatus,
} from './seal';

/** Answers a request that no handler will see. This is the path of shedding, and must be cheap. */
export function refuse(exchange: Exchange, reply: Reply): void {
  const { res } = exchange;
  if (isOverHttp1(exchange) && isUploading(exchange.req)) lingerOverUpload(exchange.req);
  if (isLeftAlone(exchange)) {
    setReplyHeaders(res, reply);
    res.writeHead(reply.status).end(getBody(exchange.req, reply));
    return;
  }
  retractHead(res);
  send(exchange, reply);
  sealBody(res, () => {});
}

/** Whether nothing has touched the response, and no framework will go on to: it needs no seal. */
function isLeftAlone(exchange: Exchange): boolean {
  const { res, adapter } = exchange;
  if (adapter.onStop || !isOverHttp1(exchange) || res.headersSent) return false;
  return !Object.hasOwn(res, 'writeHead') && !Object.hasOwn(res, 'end');
}

/**
 * Answers in place of a handler that has started.
 *
 * @returns What to call once that handler has ended, or its work is stopped.
 */
export function takeOver(exchange: Exchange, reply: Reply, handler: LateHandler): () => void {
  const { req, res, adapter } = exchange;
  const progress = progressOf(res);
  // Our listeners and a pipeline's together would pass for a leak.
  res.setMaxListeners(Infinity);
  retractHead(res);
  if (isOverHttp1(exchange)) leaveConnection(exchange, handler.ending);
  if (isNodes(res)) keepBody(req, handler.reason);
  const stopWriter = stopSources(res, handler);
  const events = new LateEvents(req, res, handler);
  send(exchange, reply);
  const onLateWrite: LateWrite = (ended) => {
    stopWriter(ended);
    if (ended) events.finish();
  };
  sealBody(res, onLateWrite, handler.isWriting);
  sealPrototypeMethods(res);
  if (adapter.hidesReply && isNodes(res)) hideReply(res, progress, handler.isWriting);
  return () => {
    failUnfinishedBody(req, handler.reason);
    events.close();
  };
}

/** Never throws, as it runs from a timer. */
function send(exchange: Exchange, reply: Reply): void {
  const { res } = exchange;
  // A mock has its methods on itself, and nothing beneath them.
  const native = (isNodes(res) ? Object.getPrototypeOf(res) : { ...res }) as ServerResponse;
  try {
    writeHead(exchange, native, reply);
    // Over HTTP/2, `end` goes through `write`.
    res.write = native.write;
    native.end.call(res, getBody(exchange.req, reply), 'utf8');
  } catch {
    // HTTP/2 has sent a head already or rejects a header, or `onTimeout` has written a reply itself.
    sealHeaders(res);
    if (!res.writableEnded) res.destroy(new Error('The timeout reply could not be sent'));
  }
}

function isNodes(res: ServerResponse): boolean {
  return 'outputData' in res || 'stream' in res;
}

function isOverHttp1({ req, res }: Exchange): boolean {
  return req.httpVersionMajor < 2 && isNodes(res);
}

function writeHead(exchange: Exchange, native: ServerResponse, reply: Reply): void {
  const { res } = exchange;
  const { status } = reply;
  sealStatus(res, status);
  setReplyHeaders(res, reply);
  if (isOverHttp1(exchange)) res.statusMessage = STATUS_CODES[status] ?? '';

  sealHeaders(res);
  if (res.writeHead !== native.writeHead) runHeadHooks(res, native, status);
  if (!res.headersSent) native.writeHead.call(res, status);
}

/** Loggers time the reply in a hook on `writeHead`. It may add only the headers that would stay. */
function runHeadHooks(res: ServerResponse, native: ServerResponse, status: number): void {
  res.setHeader = (name, value): ServerResponse =>
    HANDLER_ONLY_HEADERS.test(name) ? res : native.setHeader.call(res, name, value);
  try {
    res.writeHead(status);
  } catch {
    // The reply goes out without the hook that threw.
  }
  sealHeaders(res);
}
