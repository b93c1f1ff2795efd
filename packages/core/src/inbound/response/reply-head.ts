// The headers of a timeout response: its own, and those of the handler's that belong on any response.

import type { IncomingMessage, OutgoingMessage, ServerResponse } from 'node:http';
import { getStoredFields } from './head';
import { setHeaders } from './markers';
import type { Reply } from './reply-types';

/**
 * Headers that describe the reply that the handler was preparing. All others stay, since CORS,
 * security policies and request ids belong on an error too.
 */
export const HANDLER_ONLY_HEADERS = new RegExp(
  `^(${[
    'content-(?!security-policy).*',
    '(repr-)?digest|etag|last-modified|accept-ranges|transfer-encoding|trailer',
    '(.*-)?cache-control|surrogate-control|expires|age|pragma',
    'set-cookie|clear-site-data',
    'location|refresh|x-accel-.*|x-sendfile',
  ].join('|')})$`,
  'i',
);

/** Replaces the headers of `message` that describe the handler's response with those of `reply`. */
export function setReplyHeaders(message: OutgoingMessage, { headers, body }: Reply): void {
  for (const name of message.getHeaderNames()) {
    if (HANDLER_ONLY_HEADERS.test(name)) message.removeHeader(name);
  }
  message.setHeader('Cache-Control', 'no-store, no-transform');
  setHeaders(message, headers);
  message.setHeader('Content-Length', Buffer.byteLength(body));
}

/** Adds to `message` the headers of `res` that it lacks, except those about the connection. */
export function copyHeaders(res: ServerResponse, message: OutgoingMessage): void {
  const present = new Set(message.getHeaderNames());
  for (const [name, value] of getStoredFields(res) ?? Object.entries(res.getHeaders())) {
    try {
      if (!present.has(name.toLowerCase())) message.appendHeader(name, value as string);
    } catch {
      // Only `res` accepts it, under HTTP/2 or lenient validation.
    }
  }
  for (const name of ['connection', 'keep-alive']) message.removeHeader(name);
}

export function getBody(req: IncomingMessage, { body }: Reply): Reply['body'] | undefined {
  return req.method === 'HEAD' ? undefined : body;
}
