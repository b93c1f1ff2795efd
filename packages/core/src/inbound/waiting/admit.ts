// A request's way in: past the door if its route is limited, and then onto the event loop.

import { nextTick } from 'node:process';
import { admission, type LoopWaiter } from '../../admission/admission';
import { Pipelines } from '../../admission/pipelines';
import { now } from '../../deadline/clock';
import { type Entrant, type Lane, type DoorLimit, MAX_AT_DOOR, type Slot } from '../../door/door';
import { longestLimitMs } from '../../door/routes';
import { door } from '../../door/the-door';
import type { Priority } from '../../support/priority';
import type { Ticket } from '../../queue/queue';
import {
  type Admitted,
  findRoute,
  mayHaveLongerLimit,
  type Place,
  Running,
  STARTED_AT_ONCE,
} from './admitted';
import { hasBody } from '../body';
import { advance } from '../request/phases';
import { hasBegun } from '../response/head';
import { holdBody } from './queued-body';
import { allows, type RequestSettings } from '../settings';

/** Those that wait at the door, and behind each the requests that are pipelined after it. */
const atDoor = new Pipelines<Waiting>();
let countAtDoor = 0;

/** Whether `request` may start now. If not, it is queued, and `start(next)` is called on its turn. */
export function admit(request: Admitted, next: () => void): boolean {
  const { settings, seenAt } = request.scope;
  if (!settings.enforce || !allows(settings, 'admission', request.req)) return true;
  let slot: Slot | undefined;
  if ((door.overloaded || countAtDoor > 0) && mayWait(request)) {
    const lane = laneOf(request);
    const isBehind = atDoor.first(connectionOf(request)) !== undefined;
    if (!isBehind) slot = lane?.heldBy?.tryEnter(lane, seenAt);
    if (isBehind || (lane?.heldBy && !slot)) {
      new Waiting(request, next).waitAtDoor();
      return false;
    }
  }
  const onNewConnection = admission.watching && isOnNewConnection(request);
  if (admission.startsAtOnce(seenAt, onNewConnection)) {
    request.place = slot ? new Running(request, slot) : STARTED_AT_ONCE;
  }
  if (request.place || !mayWait(request)) return true;
  new Waiting(request, next).waitForLoop(slot, seenAt);
  return false;
}

/** A mock, or a serverless wrapper's request, has waited in no socket. */
function mayWait({ scope, req }: Admitted): boolean {
  return !scope.writeUnderWay && req.socket?.once !== undefined;
}

function laneOf(request: Admitted): Lane | undefined {
  const { isHealthCheck, callerMs } = request.scope;
  return isHealthCheck ? undefined : findRoute(request).laneOf(callerMs);
}

function connectionOf({ req }: Admitted): object {
  return req.httpVersionMajor < 2 ? req.socket : req;
}

function isOnNewConnection({ req }: Admitted): boolean {
  return req.socket?.bytesWritten === 0;
}

/** A request that waits, first at the door if need be, and then for the loop. */
class Waiting implements LoopWaiter, Place {
  readonly priority: Priority;
  readonly connection: object;
  readonly refusable = true;
  onNewConnection: boolean;
  deadline = Infinity;
  /** Those of the `deadline()` that queued it. */
  private readonly settings: RequestSettings;
  private readonly releaseBody: () => void;
  private isAtDoor = false;
  private doorTicket: { readonly limit: DoorLimit; readonly ticket: Ticket<Entrant> } | undefined;
  private slot: Slot | undefined;
  private loopTicket: Ticket<LoopWaiter> | undefined;

  constructor(
    private readonly inbound: Admitted,
    private readonly next: () => void,
  ) {
    const { req } = inbound;
    this.settings = inbound.scope.settings;
    this.priority = inbound.scope.priority;
    this.connection = connectionOf(inbound);
    this.onNewConnection = isOnNewConnection(inbound);
    this.releaseBody = holdBody(req, hasBody(req) && !this.settings.cancelOnDisconnect);
    advance(inbound.scope, 'queue');
    inbound.place = this;
  }

  waitAtDoor(): void {
    const isBehind = atDoor.first(this.connection) !== undefined;
    if (isBehind && countAtDoor >= MAX_AT_DOOR) return this.shed();
    atDoor.add(this.connection, this);
    countAtDoor++;
    this.isAtDoor = true;
    this.onNewConnection = false;
    if (!isBehind) this.knock();
  }

  waitForLoop(slot: Slot | undefined, since: number): void {
    this.slot = slot;
    this.leaveDoor();
    this.enqueue(this.ownLimitMs(this.settings.limitMs), since);
  }

  start(): void {
    const { inbound, slot } = this;
    this.endWait();
    this.restoreLimit();
    inbound.place = new Running(inbound, slot);
    this.run();
  }

  refuse(): void {
    const { inbound, loopTicket } = this;
    const limitMs = this.ownLimitMs(longestLimitMs());
    const hasLonger = this.lengthen(limitMs);
    if (loopTicket) admission.onLeft(loopTicket, !hasLonger);
    if (hasLonger) this.enqueue(limitMs, inbound.scope.seenAt);
    else this.shed();
  }

  onDue(): void {
    if (!this.isAtDoor) return this.refuse();
    if (!this.lengthen(this.ownLimitMs(longestLimitMs()))) this.shed();
  }

  leave(): void {
    this.leaveDoor();
    this.endWait();
    if (this.loopTicket) admission.onLeft(this.loopTicket, true);
    if (this.slot) door.release(this.slot, now());
  }

  /** Asks for a slot, now that nothing on its connection is ahead of it. */
  private knock(): void {
    if (!this.isAtDoor || this.doorTicket) return;
    const { inbound, priority } = this;
    const time = now();
    const lane = laneOf(inbound);
    const limit = lane?.heldBy;
    if (!lane || !limit) return this.waitForLoop(undefined, time);

    const { limitMs = this.settings.limitMs } = findRoute(inbound);
    this.lengthen(limitMs);
    const entrant: Entrant = {
      lane,
      priority,
      deadline: Math.min(inbound.scope.replyBy, inbound.scope.arrivedAt + limitMs),
      refusable: true,
      enter: (slot) => this.waitForLoop(slot, now()),
      refuse: () => this.shed(),
    };
    this.doorTicket = { limit, ticket: limit.queue.add(entrant, time) };
    limit.dispatch(time);
  }

  private leaveDoor(): void {
    const { connection, doorTicket } = this;
    if (!this.isAtDoor) return;
    this.isAtDoor = false;
    doorTicket?.limit.queue.remove(doorTicket.ticket);
    atDoor.remove(connection, this);
    countAtDoor--;
    const behind = atDoor.first(connection);
    if (behind) nextTick(() => behind.knock());
  }

  private enqueue(limitMs: number, since: number): void {
    this.lengthen(limitMs);
    this.deadline = this.inbound.scope.replyBy;
    this.loopTicket = admission.enqueue(this, since);
    if (!this.loopTicket) this.shed();
  }

  private shed(): void {
    const { inbound } = this;
    if (!hasBegun(inbound.res)) return inbound.within(() => inbound.timeOut('shed'));
    // Earlier middleware has begun the response in the meantime, so it is too late for a 504.
    inbound.place = undefined;
    this.leave();
    this.restoreLimit();
    this.run();
  }

  private run(): void {
    this.inbound.runInAsyncScope(this.inbound.start, this.inbound, this.next);
  }

  /**
   * A request is queued by its first `deadline()`, and must not be refused by that one's limit if
   * its route has a longer one.
   */
  private ownLimitMs(ifUnknown: number): number {
    if (!mayHaveLongerLimit(this.inbound)) return this.settings.limitMs;
    const { limitMs, isGuess } = findRoute(this.inbound);
    return limitMs === undefined || isGuess ? ifUnknown : limitMs;
  }

  /** @returns Whether it has gained time. One that was seen to have expired can gain none. */
  private lengthen(limitMs: number): boolean {
    const { settings, wasSeenExpired } = this.inbound.scope;
    const isLonger = limitMs > settings.limitMs && !wasSeenExpired;
    if (isLonger) this.setLimit(limitMs);
    return isLonger;
  }

  private setLimit(limitMs: number): void {
    this.inbound.amend({ limitMs }, this.inbound.adapter);
  }

  /** Takes back the time that it was lent. After a long wait it needs some to reach its route. */
  private restoreLimit(): void {
    const { inbound, settings } = this;
    const { limitMs } = settings;
    if (inbound.scope.settings === settings && this.ownLimitMs(longestLimitMs()) <= limitMs) return;
    this.setLimit(Math.max(limitMs, Math.floor(inbound.scope.queuedMs + limitMs / 2)));
  }

  private endWait(): void {
    this.inbound.scope.queuedMs = Math.round(now() - this.inbound.scope.arrivedAt);
    this.releaseBody();
  }
}
