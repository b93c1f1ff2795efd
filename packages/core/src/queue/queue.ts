// Who gets a scarce slot next, and who is refused. The event loop, the door, pools and bulkheads all
// queue by this policy. It is pure: its owner reads the clock, counts the slots and ends the waits.
//
// Each priority has its own line, and a higher line always goes first. A line is in one of two states.
//
// - Healthy: the earliest deadline goes first, and nobody is refused. If any order can serve
//   everyone in time, this one does. But a waiter that is passed over again and again goes next if
//   the earliest deadline can spare the time, or a busy pool would hold up a long limit to its end.
// - Shedding: that order would give each slot to whoever has no time left to use it. So requests
//   that have had a slot go first and are not refused, since their work would be wasted. Of the rest
//   the newest goes first, and the earliest deadline is refused once half its time is gone.
//
// A line sheds from when it loses many requests until its backlog is gone (see overload.ts). Each
// request counts once, and its loss counts only if another waiter was started while it waited. A
// caller with a short deadline goes first, so what it loses says nothing about the load.
//
// Work that cannot be refused must not wait for ever. Once it has waited long, or its line sheds, it
// gets every other slot, oldest first. So does a begun request with more time left than the newest,
// or one batch job would keep a line shedding for as long as it runs.

import { isBefore } from '../deadline/heap';
import { Group, type Member } from './group';
import { Overload } from './overload';
import { PRIORITIES, type Priority } from '../support/priority';

/** Long enough for a burst with deadlines to go first, and short for work that has none. */
const PATIENCE_MS = 1000;

/** A waiter is due after twice its turn in order of arrival and this many starts: a small burst. */
const SPARE_STARTS = 8;

/** A waiter can spare its turn until this share of its time is gone, well short of a refusal. */
const SPARE_SHARE = 1 / 3;

/** The rest is too little to be sure of all its steps, and enough for a fallback or a timely 504. */
const REFUSE_AT_SHARE = 1 / 2;

/** Work that wants a slot. None of this may change while it waits. */
export interface Waiter {
  readonly priority: Priority;
  /** When its time runs out, on the owner's clock; `Infinity` if never. */
  readonly deadline: number;
  /** What it is a part of, if that may want several slots. */
  readonly request?: object | undefined;
  /** `false` for work that must run however late it is. */
  readonly refusable: boolean;
}

/** A waiter's stay in a queue. */
export class Ticket<Item extends Waiter> implements Member<Ticket<Item>> {
  /** Whether another waiter was started while it waited. */
  passedOver = false;
  /** Whether its request had had a slot before it got one. */
  repeat = false;
  /** Where it waits: nowhere once it has left. */
  group: Group<Ticket<Item>> | undefined;
  older: Ticket<Item> | undefined;
  newer: Ticket<Item> | undefined;
  index = 0;

  constructor(
    readonly waiter: Item,
    readonly joinedAt: number,
    readonly order: number,
    readonly startsBefore: number,
    readonly waitersBefore: number,
  ) {}

  get at(): number {
    return this.waiter.deadline;
  }

  hasUsed(share: number, time: number): boolean {
    return time - this.joinedAt >= (this.at - this.joinedAt) * share;
  }
}

/** The waiters of one priority. Each is in one of three groups. */
class Line<Item extends Waiter> {
  readonly overload = new Overload();
  /** Those of requests that have not had a slot. They are the backlog. */
  readonly fresh = new Group<Ticket<Item>>();
  readonly begun = new Group<Ticket<Item>>();
  /** Those that cannot be refused, or have no deadline. */
  readonly patient = new Group<Ticket<Item>>();

  get earliest(): Ticket<Item> | undefined {
    return earlier(this.fresh.earliest, earlier(this.begun.earliest, this.patient.earliest));
  }

  get oldest(): Ticket<Item> | undefined {
    return older(this.fresh.oldest, older(this.begun.oldest, this.patient.oldest));
  }

  /** The one to refuse if the queue is too full. */
  get leastNeeded(): Ticket<Item> | undefined {
    const { fresh, begun, patient } = this;
    const candidates = [fresh.earliest, begun.earliest, patient.oldest, patient.newest];
    return candidates.find((ticket) => ticket?.waiter.refusable);
  }
}

/** What is known of a request that may want several slots. */
class History<Item extends Waiter> {
  begun = false;
  passedOver = false;
  lost = false;
  /** Its waiters, until it has had a slot. */
  fresh: Set<Ticket<Item>> | undefined;
}

export class Queue<Item extends Waiter> {
  size = 0;
  private joins = 0;
  private starts = 0;
  /** Whether the last slot went to one that could have waited longer. */
  private patientWentLast = false;
  private readonly lines = PRIORITIES.map(() => new Line<Item>());
  private readonly histories = new WeakMap<object, History<Item>>();

  /** @param maxSize Past this many, a waiter of the lowest priority is refused for each new one. */
  constructor(private readonly maxSize: number) {}

  get full(): boolean {
    return this.size >= this.maxSize;
  }

  /** Whether any priority is being shed, or has just lost a large share of its requests. */
  isOverloaded(time: number): boolean {
    return this.lines.some((line) => line.overload.isProven(time));
  }

  add(waiter: Item, time: number): Ticket<Item> {
    const line = this.lineOf(waiter.priority);
    const history = waiter.request && this.historyOf(waiter.request);
    // They share a clock, so that two halves of one write are refused together or not at all.
    const [sibling] = history?.fresh ?? [];
    const joinedAt = sibling?.joinedAt ?? time;
    const ticket = new Ticket(waiter, joinedAt, this.joins++, this.starts, this.size++);
    if (!waiter.refusable || waiter.deadline === Infinity) this.move(ticket, line.patient);
    else if (history?.begun) this.move(ticket, line.begun);
    else {
      this.move(ticket, line.fresh);
      line.overload.onJoined(joinedAt);
      if (history) (history.fresh ??= new Set()).add(ticket);
    }
    return ticket;
  }

  /** Takes out a waiter that is leaving by itself. @returns Whether it was still waiting. */
  remove(ticket: Ticket<Item>): boolean {
    if (!ticket.group) return false;
    const { request } = ticket.waiter;
    this.move(ticket, undefined);
    if (request) this.historyOf(request).fresh?.delete(ticket);
    ticket.passedOver = this.starts > ticket.startsBefore;
    this.size--;
    return true;
  }

  /** Takes out a waiter that is to be refused. Drain these before `next`. */
  takeRefused(time: number): Ticket<Item> | undefined {
    for (let rank = this.lines.length - 1; rank >= 0; rank--) {
      const line = this.lines[rank] as Line<Item>;
      const ticket = this.size > this.maxSize ? line.leastNeeded : this.tooLate(line, time);
      if (ticket && this.remove(ticket)) return ticket;
    }
    return undefined;
  }

  /** The waiter that should get the next slot. It stays in the queue until `start`. */
  next(time: number): Ticket<Item> | undefined {
    const line = this.lines.find(({ earliest }) => earliest);
    if (!line) return undefined;
    const overdue = this.overdue(time);
    return (
      overdue ?? (line.overload.shedding ? this.nextShedding(line) : this.nextHealthy(line, time))
    );
  }

  /** Takes out a waiter that is getting a slot. */
  start(ticket: Ticket<Item>): void {
    const { request, priority } = ticket.waiter;
    const newestAt = this.lineOf(priority).fresh.newest?.at ?? Infinity;
    this.patientWentLast = ticket === this.oldestPatient() || ticket.at > newestAt;
    this.remove(ticket);
    this.starts++;
    if (!request) return;
    const history = this.historyOf(request);
    ticket.repeat = history.begun;
    history.passedOver ||= ticket.passedOver;
    this.onBegun(request);
  }

  /** A request has got a slot. `start` calls this; an owner does for one that did not wait. */
  onBegun(request: object): void {
    const history = this.historyOf(request);
    history.begun = true;
    history.fresh?.forEach((one) => this.move(one, this.lineOf(one.waiter.priority).begun));
    history.fresh = undefined;
  }

  /** Work has ended in time. @param ticket Its ticket, if it had to wait. */
  onServed(priority: Priority, ticket?: Ticket<Item>): void {
    if (!ticket?.repeat) this.lineOf(priority).overload.onServed();
  }

  /** Work that has left the queue ran out of time, while it waited or afterwards. */
  onLost({ waiter, passedOver, joinedAt }: Ticket<Item>, time: number): void {
    const history = waiter.request && this.historyOf(waiter.request);
    if (history?.lost || !(passedOver || history?.passedOver)) return;
    if (history) history.lost = true;
    this.lineOf(waiter.priority).overload.onLost(joinedAt, time);
  }

  /** The owner has proof of its own. It holds for the present backlog. */
  onOverload(time: number): void {
    for (const { overload } of this.lines) overload.onProof(time);
  }

  private tooLate({ fresh, overload }: Line<Item>, time: number): Ticket<Item> | undefined {
    const { earliest, newest } = fresh;
    if (!newest || !earliest?.hasUsed(REFUSE_AT_SHARE, time)) return undefined;
    const stillArriving = newest.joinedAt > (earliest.joinedAt + time) / 2;
    if (stillArriving && this.size > earliest.waitersBefore) overload.onBacklogGrown(time);
    if (!overload.shedding) return undefined;
    overload.onRefused(earliest.at - earliest.joinedAt, time);
    return earliest;
  }

  private nextHealthy(line: Line<Item>, time: number): Ticket<Item> | undefined {
    const oldest = line.oldest as Ticket<Item>;
    const earliest = line.earliest as Ticket<Item>;
    const isDue = this.starts >= oldest.startsBefore + 2 * oldest.waitersBefore + SPARE_STARTS;
    return isDue && !earliest.hasUsed(SPARE_SHARE, time) ? oldest : earliest;
  }

  private nextShedding({ fresh, begun, patient }: Line<Item>): Ticket<Item> | undefined {
    const newest = fresh.newest as Ticket<Item>;
    const underWay = earlier(begun.earliest, patient.earliest);
    if (underWay && (underWay.at <= newest.at || !this.patientWentLast)) return underWay;
    // Newest first is an order between requests. What one request asks for stays in its own order.
    const { request } = newest.waiter;
    const [first = newest] = (request && this.historyOf(request).fresh) ?? [];
    return first;
  }

  private overdue(time: number): Ticket<Item> | undefined {
    const ticket = this.oldestPatient();
    if (!ticket || this.patientWentLast) return undefined;
    const { shedding } = this.lineOf(ticket.waiter.priority).overload;
    return shedding || time - ticket.joinedAt >= PATIENCE_MS ? ticket : undefined;
  }

  private oldestPatient(): Ticket<Item> | undefined {
    let oldest: Ticket<Item> | undefined;
    for (const { patient } of this.lines) oldest = older(oldest, patient.oldest);
    return oldest;
  }

  private move(ticket: Ticket<Item>, to: Group<Ticket<Item>> | undefined): void {
    const { fresh, overload } = this.lineOf(ticket.waiter.priority);
    ticket.group?.remove(ticket);
    ticket.group = to;
    to?.add(ticket);
    if (!fresh.oldest) overload.onBacklogEnded();
  }

  private historyOf(request: object): History<Item> {
    let history = this.histories.get(request);
    if (!history) this.histories.set(request, (history = new History()));
    return history;
  }

  private lineOf(priority: Priority): Line<Item> {
    return this.lines[PRIORITIES.indexOf(priority)] as Line<Item>;
  }
}

function earlier<One extends Ticket<Waiter>>(one?: One, other?: One): One | undefined {
  return !one || (other && isBefore(other, one)) ? other : one;
}

function older<One extends Ticket<Waiter>>(one?: One, other?: One): One | undefined {
  return !one || (other && other.order < one.order) ? other : one;
}
