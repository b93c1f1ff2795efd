import { channel } from 'node:diagnostics_channel';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { watchConnections } from '../deadline/connections';
import { context } from '../deadline/context';
import { declareLimit } from '../door/routes';
import { sharedKey } from '../support/process-wide';
import type { Adapter, Lifecycle } from './adapter';
import type { DeadlineOptions } from './options';
import { InboundRequest } from './request/request';
import { checkSettings } from './settings';
import { watchHttpCalls } from './calls/http-calls';

/** A property, since a WeakMap that holds every request costs more in garbage collection. */
const REQUEST = sharedKey('request');

type Carrier = IncomingMessage & Partial<Record<symbol, InboundRequest>>;

function requestOf(req: IncomingMessage): InboundRequest | undefined {
  return (req as Carrier)[REQUEST];
}

/** Puts a request under one `deadline()`: its first, or a later one that amends the first. */
export type Enter = (req: IncomingMessage, res: ServerResponse, adapter?: Adapter) => Lifecycle;

const NO_ADAPTER: Adapter = {};

/**
 * The part of a `deadline()` middleware that is the same on every framework. It checks `options` now,
 * and returns the function to call for each request.
 *
 * @example
 * const enter = createEntry({ limitMs: 2000 });
 * const middleware = (req, res, next) => enter(req, res).start(next);
 */
export function createEntry<Req extends IncomingMessage>(options: DeadlineOptions<Req>): Enter {
  const { settings, named } = checkSettings(options);
  declareLimit(settings.limitMs);
  watchConnections();
  watchHttpCalls();
  return (req, res, adapter = NO_ADAPTER) => {
    let request = requestOf(req);
    if (request) {
      request.amend(named, adapter);
    } else {
      request = new InboundRequest(req, res, adapter, settings);
      (req as Carrier)[REQUEST] = request;
      request.open();
    }
    if (named.priority) request.choosePriority();
    return request;
  };
}

/** The lifecycle that a `deadline()` has given `req`, if any has. */
export function lifecycleOf(req: IncomingMessage): Lifecycle | undefined {
  return requestOf(req);
}

/** Whether the running code has `lifecycle`'s deadline, or with `undefined`, no request's. */
export function isAmbient(lifecycle: Lifecycle | undefined): boolean {
  return (context.getStore()?.request as unknown) === lifecycle?.deadline;
}

/** Runs `fn` under `lifecycle`'s deadline, where a callback may have brought another request's. */
export function runUnder<Result>(lifecycle: Lifecycle | undefined, fn: () => Result): Result {
  return context.run((lifecycle as InboundRequest | undefined)?.scope, fn);
}

/** The same, for a framework that calls its handlers within a diagnostics channel's `runStores`. */
export function runUnderOn<Message>(
  name: string,
  reqOf: (message: Message) => IncomingMessage,
): void {
  channel(name).bindStore(context, (message) => {
    const request = requestOf(reqOf(message as Message));
    return isAmbient(request) ? context.getStore() : request?.scope;
  });
}
