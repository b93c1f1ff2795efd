import { AsyncResource } from 'node:async_hooks';
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import { type Closing, closingOf } from '../deadline/closing';
import { context } from '../deadline/context';
import type { RequestFacts } from '../support/event-types';
import { events, type OwnPart } from '../support/events';
import type { JunkListener } from '../wire/read';
import type { Adapter } from './adapter';
import type { Notes } from './request/notes';
import type { RequestScope } from './request/scope';

/** The scheme, credentials and host of an absolute target, and any query or fragment. */
const NOT_THE_PATH = /^[a-z][a-z\d+.-]*:\/\/[^/?#]*|[?#].*/gis;

const MAX_REPORTED_VALUE = 64;

/**
 * Everything of a request that must be let go when it ends, and the async context in which it
 * arrived. Its deadline may live on for as long as a poller born in it.
 */
export abstract class Exchange extends AsyncResource implements JunkListener {
  abstract readonly scope: RequestScope;
  abstract readonly notes: Notes | undefined;
  /** That of its server. A mock has none. */
  readonly closing: Closing | undefined;

  constructor(
    readonly req: IncomingMessage & { originalUrl?: string },
    readonly res: ServerResponse,
    public adapter: Adapter,
  ) {
    super('timebound.request');
    const server = req.socket?.server as Server | null | undefined;
    this.closing = server?.emit ? closingOf(server) : undefined;
  }

  get path(): string {
    return (this.req.originalUrl ?? this.req.url ?? '').replace(NOT_THE_PATH, '');
  }

  get facts(): RequestFacts {
    const { req, path } = this;
    const pattern = this.adapter.route?.(req) as string | RegExp | string[] | undefined;
    return { method: req.method ?? '', path, route: pattern?.toString() };
  }

  /** Runs `fn` where the request's tracer and logger can see it, and no deadline can. */
  within(fn: () => void): void {
    this.runInAsyncScope(context.run, context, undefined, fn);
  }

  report(event: OwnPart<RequestFacts>): void {
    if (events.hasSubscribers) events.publish({ ...event, ...this.facts });
  }

  onInvalidHeader(header: string, value: string): void {
    this.report({ type: 'header.invalid', header, value: value.slice(0, MAX_REPORTED_VALUE) });
  }
}
