// A call may be sent by a client that knows nothing of timebound, such as a vendor's SDK. Node
// announces each request of node:http and of fetch on diagnostics channels, so with no patch a
// request learns that it has sent a write, how long each call takes, and what its callees report.
//
// A call's start is announced in its sender's async context. What follows comes in the socket's.

import { channel } from 'node:diagnostics_channel';
import type { ClientRequest, IncomingMessage } from 'node:http';
import { now } from '../../deadline/clock';
import { isConnectionCallback, noteOwnerlessWrite } from '../../deadline/connections';
import { currentScope } from '../../deadline/context';
import type { Scope } from '../../deadline/scope';
import type { ServedRequest } from '../../deadline/served-request';
import { originOfRequest, originOfUrl } from '../../spent/origin';
import { listen } from '../../support/events';
import { processWide } from '../../support/process-wide';
import { setImmediate } from '../../support/real-timers';
import { isWriteMethod } from '../../wire/methods';
import { readServerTiming, SERVER_TIMING_KEY } from '../../wire/server-timing';
import { watchHttp2Streams } from './http2-streams';

interface HttpMessage {
  readonly request: ClientRequest & Carrier;
  readonly response: IncomingMessage;
}

interface UndiciMessage {
  readonly request: { origin: string | URL; method: string; upgrade: string | null };
  readonly response: { statusCode: number; headers: UndiciHeaders };
}

/** Names and values by turns or, over HTTP/2, an object. */
type UndiciHeaders = Buffer[] | Record<string, string | string[]>;

interface OpenCall {
  readonly served: ServedRequest;
  readonly origin: string;
  readonly startedAt: number;
  /** The scope of a write that a read request has sent, unless the response reports a failure. */
  writeScope: Scope | undefined;
}

/** On the client's own request object. A WeakMap of them all costs more in garbage collection. */
const OPEN = Symbol('timebound.call');

type Carrier = object & { [OPEN]?: OpenCall | undefined };

/** How many of undici's requests have just ended outside their connection's context. */
let strayEnds = 0;

export function watchHttpCalls(): void {
  processWide('httpCalls', () => {
    listen(channel('http.client.request.created'), onHttpCreated);
    listen(channel('http.client.response.finish'), onHttpResponse);
    listen(channel('undici:request:create'), onUndiciCreated);
    listen(channel('undici:request:headers'), onUndiciResponse);
    listen(channel('undici:request:trailers'), onUndiciEnd);
    listen(channel('undici:request:error'), end);
    watchHttp2Streams(noteIfWrite);
  });
}

/**
 * A write is recorded here, and not when it is sent. A request that waits for a proxy's tunnel is
 * sent in that socket's async context, and a streamed one is reported only at its end.
 */
function onHttpCreated(message: HttpMessage): void {
  const { request } = message;
  if (request.destroyed) return;
  const isWrite = noteIfWrite(request.method);
  const scope = currentScope();
  if (!scope?.request) return;
  begin(request, scope, originOfRequest(request), isWrite);
  request.on('close', () => end(message));
}

function onHttpResponse(message: HttpMessage): void {
  const { request, response } = message;
  if (!request[OPEN]) return;
  if (noteStatus(request, response.statusCode as number)) {
    response.prependOnceListener('end', () => complete(message));
  }
  if ((response.statusCode as number) >= 500) hear(request, response.headers[SERVER_TIMING_KEY]);
  // A body that came with its headers may never be read, and then the call never closes.
  process.nextTick(() => response.complete && complete(message));
}

function onUndiciCreated({ request }: UndiciMessage): void {
  // Not every version announces the end of a tunnel or a WebSocket's handshake.
  if (request.method === 'CONNECT' || request.upgrade) return;
  const isWrite = noteIfWrite(request.method);
  const scope = currentScope();
  if (scope?.request) begin(request, scope, originOfUrl(String(request.origin)) as string, isWrite);
}

function onUndiciResponse({ request, response: { statusCode, headers } }: UndiciMessage): void {
  noteStatus(request, statusCode);
  if (statusCode < 500) return;
  if (!Array.isArray(headers)) return hear(request, headers[SERVER_TIMING_KEY]);
  const isValue = (index: number): boolean =>
    index % 2 === 1 && String(headers[index - 1]).toLowerCase() === SERVER_TIMING_KEY;
  hear(request, headers.filter((_, index) => isValue(index)).map(String));
}

/**
 * A pool sends the next request in its queue within a turn of this, and in this context. That is the
 * reader's if it was slower than its body, and then says nothing about whose the next request is.
 */
function onUndiciEnd(message: UndiciMessage): void {
  complete(message);
  if (isConnectionCallback()) return;
  strayEnds++;
  setImmediate(() => setImmediate(() => strayEnds--));
}

/** @returns Whether `method` is a write. CONNECT is not: only the data in its tunnel may be. */
function noteIfWrite(method: string): boolean {
  if (!isWriteMethod(method) || method === 'CONNECT') return false;
  currentScope()?.noteWrite();
  if (strayEnds > 0 || isConnectionCallback()) noteOwnerlessWrite();
  return true;
}

function begin(request: Carrier, scope: Scope, origin: string, isWrite: boolean): void {
  const served = scope.request as ServedRequest;
  const startedAt = now();
  const writeScope = isWrite && !served.writes ? scope : undefined;
  request[OPEN] = { served, origin, startedAt, writeScope };
  served.spent.begin(origin, startedAt);
}

/** Whatever a callee says, nothing in it took longer than the call has. */
function hear(request: Carrier, serverTiming: string | string[] | undefined): void {
  const call = request[OPEN];
  const account = call && readServerTiming(serverTiming);
  if (!account) return;
  const tookMs = now() - call.startedAt;
  const spent = account.spent.map(({ name, ms }) => ({ name, ms: Math.min(ms, tookMs) }));
  call.served.noteCalleeAccount(call.origin, { ...account, spent });
}

/** @returns Whether the end of the response will complete a read request's first write. */
function noteStatus(request: Carrier, status: number): boolean {
  const call = request[OPEN];
  if (call && status >= 400) call.writeScope = undefined;
  return call?.writeScope !== undefined;
}

/** The whole response has arrived. */
function complete(message: { request: Carrier }): void {
  message.request[OPEN]?.writeScope?.noteCompletedWrite();
  end(message);
}

function end({ request }: { request: Carrier }): void {
  const call = request[OPEN];
  if (!call) return;
  request[OPEN] = undefined;
  call.served.spent.end(call.origin);
}
