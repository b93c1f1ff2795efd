// What admission needs of a request, and what it learns from one that has been started.

import { admission, type Outcome } from '../../admission/admission';
import { now } from '../../deadline/clock';
import type { Slot } from '../../door/door';
import { isAnyLimitOver, type Route, Routes, ServedUrls } from '../../door/routes';
import { door } from '../../door/the-door';
import type { Adapter } from '../adapter';
import { hasBody } from '../body';
import type { Exchange } from '../exchange';
import { onBegun } from '../response/head';
import type { RequestSettings } from '../settings';

/** A request, as admission sees it. */
export interface Admitted extends Exchange {
  /** Those of the first `deadline()` that it met. */
  readonly firstSettings: RequestSettings;
  place: Place | undefined;
  /** When the last byte of an outsider's body came. */
  readonly bodyArrivedAt: number | undefined;
  amend(named: Partial<RequestSettings>, adapter: Adapter): void;
  start(next: () => void): void;
  timeOut(cause: 'shed'): void;
}

/** A request's place in admission, waiting or running. */
export interface Place {
  /** Called once, while the request is still in the phase that it is leaving. */
  leave(request: Admitted, outcome: Outcome): void;
  /** Its deadline has come while it waits. The request must be started, shed or given more time. */
  onDue?(): void;
}

/** All that start at once share this place, so that they hold no memory and have no path read. */
export const STARTED_AT_ONCE: Place = {
  leave(request, outcome): void {
    const { scope } = request;
    admission.onEnded(scope, outcome);
    if (!isOfInterest(request, outcome)) return noteUrl(request);
    learnFrom(request, outcome, scope.seenAt, scope.settings, undefined);
  },
};

/** The place of a request that has had to wait, or holds a slot at the door. */
export class Running implements Place {
  private readonly startedAt = now();
  /** A wait may have lengthened the limit in these, which is then not its route's. */
  private readonly startedUnder: RequestSettings;
  private hasTaught = false;

  constructor(
    request: Admitted,
    private readonly slot: Slot | undefined,
  ) {
    this.startedUnder = request.scope.settings;
    if (!slot) return;
    // Neither a stream nor a slow reader may keep a slot, or pass for a slow answer.
    onBegun(request.res, () => this.teach(request, 'streaming'));
    request.res.once('prefinish', () => this.teach(request, 'answered'));
  }

  leave(request: Admitted, outcome: Outcome): void {
    admission.onEnded(request.scope, outcome);
    if (this.slot || mayHaveLongerLimit(request) || isOfInterest(request, outcome)) {
      this.teach(request, outcome);
    } else noteUrl(request);
  }

  private teach(request: Admitted, outcome: Outcome): void {
    if (this.hasTaught) return;
    this.hasTaught = true;
    const { settings } = request.scope;
    const ownSettings = settings === this.startedUnder ? request.firstSettings : settings;
    learnFrom(request, outcome, this.startedAt, ownSettings, this.slot);
  }
}

const routeTables = new WeakMap<RequestSettings, Routes>();

const servedUrls = new ServedUrls();

function noteUrl({ req }: Admitted): void {
  servedUrls.add(req.originalUrl ?? req.url ?? '');
}

function routesOf({ firstSettings }: Admitted): Routes {
  const routes = routeTables.get(firstSettings) ?? new Routes();
  routeTables.set(firstSettings, routes);
  return routes;
}

export function findRoute(request: Admitted): Route {
  return routesOf(request).find(request.req.method, request.path);
}

/** Whether a later `deadline()`, on its route, may give it more time than its first. */
export function mayHaveLongerLimit({ firstSettings, scope, adapter }: Admitted): boolean {
  const { limitMs } = firstSettings;
  return isAnyLimitOver(limitMs) && scope.callerMs > limitMs && !adapter.routed;
}

function isOfInterest(request: Admitted, outcome: Outcome): boolean {
  return door.watching || !isServed(request, outcome);
}

function isServed({ scope, res }: Admitted, outcome: Outcome): boolean {
  if (outcome !== 'answered') return outcome === 'streaming';
  // A write's reply may come after our own limit, and still be in time for a caller who has more.
  const isTooLate = scope.phase === 'overdue' && now() >= scope.arrivedAt + scope.callerMs;
  return !isTooLate && res.statusCode < 500;
}

function learnFrom(
  request: Admitted,
  outcome: Outcome,
  startedAt: number,
  { limitMs }: RequestSettings,
  slot: Slot | undefined,
): void {
  const { callerMs, replyBy, arrivedAt, seenAt, isHealthCheck } = request.scope;
  const time = now();
  const allowedMs = replyBy - arrivedAt;
  const verdict = verdictOn(request, outcome, waitedForMs(request, startedAt, time) / allowedMs);
  const answered = verdict === 'answered';
  const { method, path, route: pattern } = request.facts;
  const answerMs = answered ? time - startedAt : undefined;
  const routes = routesOf(request);
  if (verdict === 'lost' && !door.watching) routes.learnCommonNames(servedUrls.take());
  const lane = routes.learn({ method, path, pattern, limitMs, callerMs, answerMs });
  if (verdict !== 'excused' && allowedMs !== Infinity && !isHealthCheck) {
    door.onEnded({ lane, answered, seenAt, startedAt, allowedMs }, slot, time);
  } else if (slot) door.release(slot, time);
}

/** How long its caller waited for its handler: not while it was still sending, or once it had left. */
function waitedForMs(request: Admitted, startedAt: number, time: number): number {
  const { scope, bodyArrivedAt = startedAt } = request;
  return (scope.disconnectedAt ?? time) - Math.max(startedAt, bodyArrivedAt);
}

/**
 * A request is lost if it kept its caller waiting for half its time, and then timed out, failed or
 * lost that caller. One that was shed or left sooner, or is still being uploaded, says nothing about
 * the load.
 */
function verdictOn(
  request: Admitted,
  outcome: Outcome,
  shareUsed: number,
): 'answered' | 'lost' | 'excused' {
  if (isServed(request, outcome)) return 'answered';
  if (!(shareUsed >= 0.5)) return outcome === 'answered' ? 'answered' : 'excused';
  const { req } = request;
  return hasBody(req) && !req.complete && req.readableLength === 0 ? 'excused' : 'lost';
}
