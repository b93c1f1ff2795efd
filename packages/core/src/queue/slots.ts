import { now } from '../deadline/clock';
import { governing, type Scope } from '../deadline/scope';
import type { Claim, Claimant, SlotSource } from '../deadline/task';
import { type Bottleneck, track } from './bottlenecks';
import type { Priority } from '../support/priority';
import { Queue, type Ticket, type Waiter } from './queue';

/** High enough for a batch job that asks for everything at once: deadlines are the usual bound. */
export const MAX_WAITING = 100_000;

/** Room for `capacity` tasks at once, with the queue in front of it: a pool, or a bulkhead. */
export class Slots implements Bottleneck, SlotSource {
  running = 0;
  private readonly queue = new Queue<Wait>(MAX_WAITING);
  private dispatching = false;

  constructor(
    readonly kind: Bottleneck['kind'],
    readonly name: string,
    readonly capacity: number,
  ) {
    track(this);
  }

  get waiting(): number {
    return this.queue.size;
  }

  get overloaded(): boolean {
    return this.queue.isOverloaded(now());
  }

  take(scope: Scope | undefined): Claim | undefined {
    this.dispatch();
    if (this.running >= this.capacity) return undefined;
    this.running++;
    if (scope) this.queue.onBegun(scope.request ?? scope);
    return new FreeSlot(this, scope?.request?.priority ?? 'normal');
  }

  enqueue(scope: Scope | undefined, claimant: Claimant): Claim {
    const wait = new Wait(this, scope, claimant);
    wait.ticket = this.queue.add(wait, now());
    return wait;
  }

  /** A slot that was taken at once is free again. */
  onFreed(priority: Priority): void {
    this.queue.onServed(priority);
    this.running--;
    this.dispatch();
  }

  /** A waiter has left the queue by itself, or has freed the slot that it was given. */
  onLeft(ticket: Ticket<Wait>): void {
    const { queue } = this;
    const time = now();
    const hadSlot = !queue.remove(ticket);
    const { deadline, claimant } = ticket.waiter;
    if (time >= deadline - (claimant.fallbackMarginMs ?? 0)) queue.onLost(ticket, time);
    else if (hadSlot) queue.onServed(ticket.waiter.priority, ticket);
    if (!hadSlot) return;
    this.running--;
    this.dispatch();
  }

  private dispatch(): void {
    const { queue } = this;
    // A task may end as it starts, and a long queue of those would overflow the stack.
    if (queue.size === 0 || this.dispatching) return;
    this.dispatching = true;
    const time = now();
    for (let shed = queue.takeRefused(time); shed; shed = queue.takeRefused(time)) {
      this.refuse(shed.waiter, time);
    }
    while (queue.size > 0 && this.running < this.capacity) {
      const ticket = queue.next(time) as Ticket<Wait>;
      queue.start(ticket);
      this.running++;
      ticket.waiter.claimant.onTurn();
    }
    this.dispatching = false;
  }

  private refuse(wait: Wait, time: number): void {
    const { deadline } = wait;
    // While it waited, its request may have begun a write or a response, or its step may have ended.
    wait.readScope();
    if (!wait.scope || !wait.refusable || wait.deadline > deadline) {
      wait.ticket = this.queue.add(wait, time);
    } else {
      wait.ticket = undefined;
      wait.claimant.onShed(wait.scope);
    }
  }
}

/** A slot that was free when it was asked for. */
class FreeSlot implements Claim {
  constructor(
    private slots: Slots | undefined,
    private readonly priority: Priority,
  ) {}

  release(): void {
    const { slots } = this;
    this.slots = undefined;
    slots?.onFreed(this.priority);
  }
}

/** A place in the queue, and then the slot that it led to. */
class Wait implements Claim, Waiter {
  readonly priority: Priority;
  readonly request: object | undefined;
  deadline = Infinity;
  refusable = false;
  ticket: Ticket<Wait> | undefined;

  constructor(
    private readonly slots: Slots,
    public scope: Scope | undefined,
    readonly claimant: Claimant,
  ) {
    this.priority = scope?.request?.priority ?? 'normal';
    this.request = scope?.request ?? scope;
    this.readScope();
  }

  readScope(): void {
    const scope = (this.scope = governing(this.scope));
    const request = scope?.request;
    // Not the moment at which it is stopped: a hang-up moves that, and says nothing about the load.
    this.deadline = Math.min(scope?.stepEndsAt() ?? Infinity, request?.deadlineAt() ?? Infinity);
    this.refusable = this.deadline < Infinity && !request?.earnedGraceMs && !request?.unenforced();
  }

  release(): void {
    const { ticket } = this;
    this.ticket = undefined;
    if (ticket) this.slots.onLeft(ticket);
  }
}
