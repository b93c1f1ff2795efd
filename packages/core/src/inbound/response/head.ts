// Whether a response has begun. `writeHead` makes `headersSent` true, but it only stores the head:
// the caller has nothing to go on until a write or a flush, and a call that hangs in between must
// still meet the deadline.

import type { ServerResponse } from 'node:http';
import type { Writable } from 'node:stream';
import { after } from '../../support/patch';
import { setAll } from './hooks';

/** HTTP/2 sends the head at once. This says that nothing but `writeHead` has asked for that. */
const HEAD_ONLY = Symbol('timebound.headOnly');

interface Response extends ServerResponse {
  _header?: string | null;
  _headerSent?: boolean;
  stream?: Writable & { sentHeaders: object };
  [HEAD_ONLY]?: boolean;
}

export function hasBegun(res: Response): boolean {
  if (!res.headersSent) return false;
  if (res._headerSent !== false && res[HEAD_ONLY] !== true) return true;
  // Node keeps the first chunk, and with it the head, until the next tick.
  if (!res.stream && res.writableLength > 0) return true;
  const head = res.stream ? Object.entries(res.stream.sentHeaders).join('\n') : (res._header ?? '');
  // It may rightly be quiet for minutes.
  if (/^content-type\W+text\/event-stream/im.test(head)) return true;
  return /^content-encoding\b/im.test(head) && isBeingEncoded(res);
}

/** Whether a compressor holds back what was written. It shows itself by taking 'drain' listeners. */
function isBeingEncoded(res: ServerResponse): boolean {
  const probe = (): void => {};
  const sink = res.on('drain', probe).off('drain', probe) as Writable & { bytesWritten?: number };
  if (sink === res) return Object.hasOwn(res, 'write');
  return sink.bytesWritten !== 0 || sink.writableLength > 0 || sink.writableEnded;
}

/** Keeps for an HTTP/2 response what Node keeps for an HTTP/1 one. */
export function watchHttp2Head(res: Response): void {
  if (!res.stream) return;
  const sent = (): void => void (res[HEAD_ONLY] = false);
  after(res, ['writeHead'], () => (res[HEAD_ONLY] ??= true));
  after(res, ['flushHeaders'], sent);
  after(res.stream, ['write'], sent);
}

/** Calls `listener` once the response has begun, and perhaps again. */
export function onBegun(res: ServerResponse, listener: () => void): void {
  after(res, ['writeHead', 'flushHeaders', 'write'], () => hasBegun(res) && listener());
}

/** Takes back a head that was stored and not sent, so that another can be. */
export function retractHead(res: Response): void {
  const fields = getStoredFields(res);
  if (!fields) return;
  // What Node worked out from that head.
  Object.assign(res, {
    _header: null,
    chunkedEncoding: false,
    _hasBody: res.req.method !== 'HEAD',
  });
  setAll(res, fields.flat());
}

/** The names and values in a head that is stored and not sent. `getHeaders()` may lack them. */
export function getStoredFields({
  _header: head,
  _headerSent,
}: Response): [string, string][] | undefined {
  if (!head || _headerSent !== false) return undefined;
  return Array.from(head.matchAll(/\n(.+?): (.*)/g), (match) => match.slice(1) as [string, string]);
}
