// What a failed reply tells a trusted caller, whether timebound or the handler sends it.

import type { OutgoingMessage } from 'node:http';
import type { Limit } from '../../deadline/errors';
import { DEFAULT_MARGIN_MS } from '../../deadline/margin';
import { DEADLINE_EXPIRED, RETRY_EXHAUSTED } from '../../wire/markers';
import { readTimeoutMs } from '../../wire/read';
import { SERVER_TIMING, writeServerTiming } from '../../wire/server-timing';
import type { Exchange } from '../exchange';
import { beforeHeaders } from './hooks';
import type { Header } from './reply-types';

export function setHeaders(res: OutgoingMessage, headers: readonly Header[]): void {
  for (const [name, value] of headers) {
    if (value === undefined) res.removeHeader(name);
    else res.setHeader(name, value);
  }
}

/** Has the reply that the handler may send carry what the request's notes call for by then. */
export function markOwnReply(request: Exchange): void {
  const { res, scope, notes } = request;
  if (!notes || notes.marked) return;
  notes.marked = true;
  beforeHeaders(res, (status) => {
    if (notes.timeoutReply) return;
    const limit = status === 504 && notes.outOfTime ? scope.limit : undefined;
    setHeaders(res, [...markersFor(request, status), serverTimingFor(request, status, limit)]);
  });
}

export function markersFor(request: Exchange, status: number): Header[] {
  const { scope, notes } = request;
  const markers: Header[] = [];
  if (!scope.caller.trusted || status < 500) return markers;
  if (notes?.retriesExhausted) markers.push([RETRY_EXHAUSTED, '1']);
  if (status === 504 && notes?.outOfTime && usedAllOfCallersTime(request)) {
    markers.push([DEADLINE_EXPIRED, '1']);
  }
  return markers;
}

/** A proxy's header may hold the time of one try, or all the time that another header gives. */
function usedAllOfCallersTime({ req, scope }: Exchange): boolean {
  const { limit, settings } = scope;
  if (limit.kind !== 'caller') return false;
  const whole = settings.headers.filter(({ perTry }) => !perTry);
  const wholeMs = readTimeoutMs(req.headers, whole, { onInvalidHeader() {} });
  return whole.length === settings.headers.length || wholeMs <= limit.ms + DEFAULT_MARGIN_MS;
}

/** For an outsider, it only takes out the account that a proxying handler has copied from its callee. */
export function serverTimingFor(
  { res, scope }: Exchange,
  status: number,
  ranOut: Limit | undefined,
): Header {
  const told = scope.caller.trusted && status >= 500;
  const account = told ? scope.spent.account(ranOut) : undefined;
  return [SERVER_TIMING, writeServerTiming(res.getHeader(SERVER_TIMING), account) || undefined];
}
