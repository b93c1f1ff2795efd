// The events of a request. Each is built only if someone listens.

import { now } from '../../deadline/clock';
import type { LimitFacts, RequestExpiredEvent } from '../../support/event-types';
import { arrivals, completions, events } from '../../support/events';
import type { Exchange } from '../exchange';
import type { RequestScope } from './scope';

export function reportArrival({ scope, req }: Exchange): void {
  if (!arrivals.hasSubscribers) return;
  const limit = scope.limit.kind === 'caller' ? 'caller' : 'local';
  const remainingMs = Math.max(scope.replyBy - scope.seenAt, 0);
  arrivals.publish({ method: req.method ?? '', limit, remainingMs });
}

export function reportExpiry(request: Exchange, stage: RequestExpiredEvent['stage']): void {
  if (!events.hasSubscribers) return;
  const { spent, write } = request.scope;
  request.report({
    type: 'request.expired',
    stage,
    ...timeOf(request.scope),
    spent: spent.list(),
    calleeLimit: spent.calleeLimit,
    ...(write && { write }),
  });
}

/** The handler has written to its response after the timeout response. Reported once. */
export function reportLateWrite(request: Exchange): void {
  const { notes, scope } = request;
  if (!notes || notes.quiet) return;
  notes.quiet = true;
  request.report({ type: 'request.lateWrite', elapsedMs: now() - scope.arrivedAt });
}

export function isEndReported(): boolean {
  return events.hasSubscribers || completions.hasSubscribers;
}

/** A handler has ended. How long it took says nothing about the limit if it was streaming. */
export function reportEnd(request: Exchange): void {
  if (!isEndReported() || request.scope.streamed) return;
  const time = timeOf(request.scope);
  const { limit, limitMs, elapsedMs } = time;
  if (elapsedMs > limitMs) request.report({ type: 'request.overran', ...time });
  if (!completions.hasSubscribers) return;
  const { method, route } = request.facts;
  completions.publish({ method, route, limit, limitMs, elapsedMs });
}

function timeOf({ limit, settings, arrivedAt }: RequestScope): LimitFacts & { elapsedMs: number } {
  const elapsedMs = now() - arrivedAt;
  return { limit: limit.kind, limitMs: limit.ms, enforced: settings.enforce, elapsedMs };
}
