import type { EventEmitter } from 'node:events';
import { withoutDeadline } from '../../core/src';
import { currentScope, pin, type Scope, Slots, Task } from '../../core/src/resource';
import { catchCallbackError } from './callback-errors';
import { ownCopyOf } from './errors';
import { type Lease, Loan, type Release, type Session } from './loan';
import { hasLooseTransaction } from './loose-transaction';

/** What is particular to one client library. Each pool has its own. */
export interface Driver<Connection> {
  readonly service: 'postgres' | 'mysql';
  /** To be called as soon as a connection is made, so that its handshake makes no write assumed. */
  opening(connection: Connection): void;
  /** Called whenever `connection` leaves its pool. It has one session for life. */
  adopt(connection: Connection): Session;
}

/** The end of a wait for a connection. */
export type Answer<Connection> = (
  error: Error | null | undefined,
  connection?: Connection,
  release?: Release,
) => void;

/** A pool, as it was before. Whatever may open a connection is called with no deadline. */
export interface Source<Connection> {
  /** Whether `acquire` would answer with no wait for I/O. Saying so saves watching the deadline. */
  hasIdle?(): boolean;
  /** Asks for a connection, for which the pool has room. */
  acquire(answer: Answer<Connection>): void;
  /**
   * Says that a wait begins, for a pool with rules of its own about waits. It may `answer` with an
   * error at any time. If it returns nothing, it has taken the request as `acquire` would.
   */
  defer?(answer: Answer<Connection>): Deferred | undefined;
}

export interface Deferred {
  /** The pool has room now. It is called in place of `acquire`. */
  proceed(): void;
  abandon(reason: Error): void;
}

/** The events of a connection that its borrower may be listening for. */
const EVENTS = ['error', 'notice', 'notification'];

/** Stands in front of a pool of `max` connections, and lends them under the ambient deadline. */
export class Lender<Connection> {
  readonly slots: Slots;

  constructor(
    readonly driver: Driver<Connection>,
    readonly source: Source<Connection>,
    max: number,
  ) {
    this.slots = new Slots(driver.service, driver.service, max);
  }

  get waiting(): number {
    return this.slots.waiting;
  }

  /** Adds those who wait here to the pool's own count, whose getter is called `name`. */
  countWaitersIn(pool: object, name: string): void {
    const prototype = Object.getPrototypeOf(pool) as object;
    pin(pool, name, () => (Reflect.get(prototype, name, pool) as number) + this.waiting);
  }

  /** Waits for a connection by the queue policy. `done` runs in the caller's async context. */
  borrow(done: Answer<Connection>): void {
    new Checkout(this, (outcome) => {
      if (!(outcome instanceof Checkout)) return done(outcome);
      done(undefined, outcome.session.connection as Connection, new Loan(outcome).release);
    }).begin();
  }
}

/** One wait for a connection, and then the right to it. */
class Checkout<Connection> extends Task implements Lease {
  session!: Session;
  private release!: Release;
  /** Whether the pool had a connection waiting, so that there is no wait to end or to count. */
  private isAtHand = false;
  private deferred: Deferred | undefined;
  private stopForwarding: (() => void) | undefined;

  /** @param standsInFor The closed connection that the borrower holds, if this renews a loan. */
  constructor(
    private readonly lender: Lender<Connection>,
    private readonly done: (outcome: Checkout<Connection> | Error) => void,
    private readonly standsInFor?: EventEmitter,
  ) {
    super(currentScope());
  }

  get service(): string {
    return this.lender.driver.service;
  }

  giveBack(broken?: Error | boolean): void {
    this.stopForwarding?.();
    try {
      this.release(broken);
    } finally {
      this.slot?.release();
    }
  }

  renew(done: (outcome: Lease | Error) => void): void {
    const held = this.standsInFor ?? this.session.connection;
    withoutDeadline(() => new Checkout(this.lender, done, held).begin());
  }

  override begin(): void {
    const { slots, source } = this.lender;
    const isReady = source.hasIdle?.() && !this.isTooLate(this.scope?.stopsAt() ?? Infinity);
    if (!isReady || !this.takeSlot(slots)) return super.begin();
    this.isAtHand = true;
    this.keepContext();
    source.acquire(this.onAnswer);
  }

  /** Only the request's own expiry rolls back a transaction that it runs through the pool. */
  override onMargin(scope: Scope): boolean {
    return !hasLooseTransaction(scope.request) && super.onMargin(scope);
  }

  /** A step keeps no margin, and gives a task that fails at its timeout one turn for a fallback. */
  onStepOver(reason: Error): boolean {
    this.onStop(reason);
    return true;
  }

  protected onBegin(): void {
    const { slots, source } = this.lender;
    this.keepContext();
    this.startMarginTimer();
    if (this.takeSlot(slots)) return this.ask(() => source.acquire(this.onAnswer));
    if (source.defer) this.ask(() => (this.deferred = source.defer?.(this.onAnswer)));
    if (!this.ended && (this.deferred || !source.defer)) this.waitForSlot(slots);
  }

  protected override onSlot(): void {
    const { deferred, lender } = this;
    this.deferred = undefined;
    const callPool = (): void =>
      deferred ? deferred.proceed() : lender.source.acquire(this.onAnswer);
    try {
      this.ask(callPool);
    } catch (error) {
      // It is the borrower's callback that threw, which must not stall those behind it.
      process.nextTick(() => {
        throw error;
      });
    }
  }

  protected onGivenUp(error: Error): void {
    const ownError = ownCopyOf(error, this.service);
    process.nextTick(catchCallbackError, ownError, () => this.done(ownError));
    this.deferred?.abandon(error);
  }

  private ask(callPool: () => unknown): void {
    try {
      withoutDeadline(callPool);
    } catch (error) {
      // A driver throws for a config that it cannot read. If `done` has run, the throw is its own.
      if (this.ended) throw error;
      this.onAnswer(error as Error);
    }
  }

  private readonly onAnswer: Answer<Connection> = (error, connection, release) => {
    if (connection && !this.isAtHand && !this.ended) this.stopIfDue();
    const isAwaited = this.end();
    if (connection && release) {
      this.release = release;
      if (!isAwaited) return this.giveBack();
      this.session = this.lender.driver.adopt(connection);
      if (this.standsInFor)
        this.stopForwarding = forward(this.session.connection, this.standsInFor);
      this.inContext(this.done, this);
    } else {
      this.slot?.release();
      if (isAwaited) this.inContext(this.done, error as Error);
    }
  };
}

/** Repeats the events of `from` on `to`, and returns the function that ends that. */
function forward(from: EventEmitter, to: EventEmitter): () => void {
  const removals = EVENTS.map((event) => {
    const repeat = (...args: unknown[]): void => void to.emit(event, ...args);
    from.on(event, repeat);
    return (): unknown => from.off(event, repeat);
  });
  return () => removals.forEach((remove) => remove());
}
