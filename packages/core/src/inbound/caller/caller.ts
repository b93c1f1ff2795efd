// What a request's headers say about its time, as far as its caller is trusted.

import type { IncomingHttpHeaders } from 'node:http';
import { warnOnce } from '../../support/warn';
import {
  PRIORITY_KEY,
  RETRY_ATTEMPT_KEY,
  TIMEOUT_GRACE_KEY,
  WRITE_UNDER_WAY_KEY,
} from '../../wire/markers';
import { readGraceMs, readPriority, readRetryAttempt, readWriteUnderWay } from '../../wire/read';
import type { Exchange } from '../exchange';
import type { Caller } from '../request/scope';
import { allows } from '../settings';
import { isFromInside } from './trust';

/** Most callers say none of it, and share one of these. */
const UNTRUSTED: Caller = {
  trusted: false,
  graceMs: 0,
  writeUnderWay: false,
  retryAttempt: 0,
  priority: 'normal',
};
const TRUSTED: Caller = { ...UNTRUSTED, trusted: true };

export function readCaller(exchange: Exchange, headers: IncomingHttpHeaders): Caller {
  if (!isTrusted(exchange, headers)) return UNTRUSTED;
  const said =
    headers[TIMEOUT_GRACE_KEY] ??
    headers[WRITE_UNDER_WAY_KEY] ??
    headers[RETRY_ATTEMPT_KEY] ??
    headers[PRIORITY_KEY];
  if (said === undefined) return TRUSTED;
  return {
    trusted: true,
    graceMs: readGraceMs(headers, exchange),
    writeUnderWay: readWriteUnderWay(headers, exchange),
    retryAttempt: readRetryAttempt(headers, exchange),
    priority: readPriority(headers, exchange),
  };
}

function isTrusted(exchange: Exchange, headers: IncomingHttpHeaders): boolean {
  const { req } = exchange;
  const { settings } = exchange.scope;
  if (settings.trustHeader !== undefined) return allows(settings, 'trustHeader', req);
  if (isFromInside(req.socket, headers)) return true;
  const header = settings.headers.find(({ key }) => headers[key] !== undefined)?.key;
  if (header) {
    exchange.report({ type: 'header.untrusted', header });
    warnOnce(
      UNTRUSTED,
      `ignored ${header} from a client with a public address. Behind a gateway that sets the ` +
        'header, give deadline() trustHeader: true; at a public edge, trustHeader: false',
    );
  }
  return false;
}
