// The bodies of requests and responses.

import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { before } from '../support/patch';

type Request = IncomingMessage & { stream?: { endAfterHeaders: boolean }; upgrade?: boolean };

/** Whether the connection has been handed to another protocol. Asking for that is not enough. */
export function isUpgrade(req: Request, headers: IncomingHttpHeaders): boolean {
  return headers.upgrade !== undefined && req.upgrade === true;
}

export function hasBody(req: Request, headers = req.headers): boolean {
  if (headers['content-length'] !== undefined) return true;
  const overHttp2 = headers[':method'] !== undefined;
  return overHttp2 ? !req.stream?.endAfterHeaders : headers['transfer-encoding'] !== undefined;
}

/** Calls `listener` when the last byte comes. 'end' would say when the handler has read it. */
export function onBodyArrived(req: IncomingMessage, listener: () => void): void {
  if (req.complete) return listener();
  before(req, ['push'], (chunk) => chunk === null && listener());
}

/** What frameworks stream as a response's body, besides Node's streams. */
const WEB_BODIES = new Set<unknown>(['ReadableStream', 'Response', 'Blob', 'File']);

export function isStream(body: unknown): boolean {
  if (typeof body !== 'object' || body === null) return false;
  if (typeof (body as { pipe?: unknown }).pipe === 'function') return true;
  // By tag, since the first mention of `Response` makes Node load all of fetch.
  return WEB_BODIES.has((body as Record<symbol, unknown>)[Symbol.toStringTag]);
}
