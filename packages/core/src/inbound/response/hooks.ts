// Node has no event for "about to send the headers" or "end was called". Wrapping a method costs
// time on every response, so these are installed only on the few that turn out to need them.

import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { around, patch } from '../../support/patch';

type HeadersArgument = OutgoingHttpHeaders | string[] | [string, string][];

/** Calls `hook` while it can still change the headers, with those given to `writeHead` among them. */
export function beforeHeaders(res: ServerResponse, hook: (status: number) => void): void {
  patch(res, 'writeHead', (writeHead) => (status, ...rest): unknown => {
    if (res.headersSent) return writeHead.call(res, status, ...rest);
    const given = rest.find((argument) => typeof argument === 'object' && argument !== null);
    if (given) setAll(res, given as HeadersArgument);
    hook(status as number);
    return writeHead.call(res, status, ...rest.filter((argument) => typeof argument === 'string'));
  });
}

export function setAll(res: ServerResponse, headers: HeadersArgument): void {
  const flat = (Array.isArray(headers) ? headers : Object.entries(headers)) as string[];
  const list = Array.isArray(flat[0]) ? flat.flat() : flat;
  // A list may repeat a name, as Set-Cookie is.
  for (let i = 0; i < list.length; i += 2) res.removeHeader(list[i] as string);
  for (let i = 0; i < list.length; i += 2)
    res.appendHeader(list[i] as string, list[i + 1] as string);
}

/**
 * Calls `replace` if a reply with a status of 400 or more is about to be sent. If that seals the
 * response, it returns true, and the call goes to the seal instead.
 */
export function beforeFailure(res: ServerResponse, replace: () => boolean): void {
  around(res, ['writeHead', 'flushHeaders', 'write', 'end'], (call, args, name) => {
    const status = name === 'writeHead' ? Number(args[0]) : res.statusCode;
    if (status < 400 || res.headersSent || !replace()) return call();
    return Reflect.apply(res[name], res, args) as unknown;
  });
}
