import { type Alarm, alarmAt, type Sleeper } from './alarm';
import { now } from './clock';
import { watchConnections } from './connections';
import { context, currentScope } from './context';
import type { Deadline } from './deadline';
import { DeadlineExceededError, type Limit } from './errors';
import { afterOneTurn } from './one-turn';
import { governing, Scope, type Watcher } from './scope';
import type { ServedRequest } from './served-request';
import { type Provenance, shield } from './shield';

export type Work<Result> = (deadline: Deadline) => Result | PromiseLike<Result>;

/** One function's run under a limit of its own, within the scope in which it is made. */
export class Step extends Scope implements Sleeper {
  parent = currentScope();
  readonly request: ServedRequest | undefined = this.parent?.request;
  /** The request's scope, which all its steps read without climbing through each other. */
  private readonly root: Scope | undefined = isStep(this.parent) ? this.parent.root : this.parent;
  /** Whether someone outside the process can end it, who must not end the process that way. */
  readonly remote: boolean;
  /** Whether its errors are shielded for that reason alone, while those around it are not. */
  readonly beginsShield: boolean;
  private readonly ownEndsAt: number;
  /** Of this step and those around it, the one that ends first. Read it with `tightest`. */
  private earliest: Step;
  private stopReason: Error | undefined;
  private ended = false;
  private alarm: Alarm | undefined;
  /** Set once its limit has passed, so that none of its work outlasts a fallback. */
  private cancelAtEnd: (() => void) | undefined;
  private onStopped: ((reason: unknown) => void) | undefined;

  /** @param signalled Whether a signal of the user's can end it. */
  constructor(
    private readonly ownLimit: Limit,
    signalled = false,
  ) {
    super();
    watchConnections();
    const withinRemote = isStep(this.parent) && this.parent.remote;
    this.remote = signalled || withinRemote;
    this.beginsShield = signalled && !withinRemote;
    this.ownEndsAt = now() + ownLimit.ms;
    const outer = isStep(this.parent) ? this.parent.tightest : this;
    this.earliest = outer.ownEndsAt < this.ownEndsAt ? outer : this;
  }

  get limit(): Limit {
    const { tightest, liveRoot } = this;
    return liveRoot && liveRoot.endsAt() < tightest.ownEndsAt ? liveRoot.limit : tightest.ownLimit;
  }

  /** Calls `work` in this scope. `reject` hears of a stop without waiting for the work to heed it. */
  run<Result>(
    work: Work<Result>,
    resolve: (result: Result) => void,
    reject: (reason: unknown) => void,
  ): void {
    const { parent } = this;
    if (parent?.expired) this.tell(parent.reason);
    this.alarm = alarmAt(this, this.ownEndsAt);
    this.attachTo(parent);
    this.onStopped = reject;
    const fail = (error: unknown): void => {
      this.end();
      reject(error);
    };
    try {
      Promise.resolve(context.run(this, work, this)).then((result) => {
        this.end();
        resolve(result);
      }, fail);
    } catch (error) {
      fail(error);
    }
  }

  /** Tells and stops it at once. */
  cancel(reason: Error): void {
    if (this.ended) return;
    this.tell(reason);
    this.stop(reason);
  }

  /** No margin is kept back from its calls, so its function gets a turn to fall back from them. */
  onAlarm(): void {
    const reason = this.expiry();
    const cancel = (): void => this.cancel(reason);
    if (!this.failCalls(reason)) return cancel();
    this.cancelAtEnd = cancel;
    afterOneTurn(cancel);
    // Fake timers run ahead of the turn.
    this.alarm = alarmAt({ onAlarm: cancel }, now() + 1);
  }

  endsAt(): number {
    if (this.ended) return Infinity;
    return Math.min(this.tightest.ownEndsAt, this.liveRoot?.endsAt() ?? Infinity);
  }

  stopsAt(): number {
    if (this.stopReason) return -Infinity;
    if (this.ended) return governing(this.parent)?.stopsAt() ?? Infinity;
    return Math.min(this.tightest.ownEndsAt, this.liveRoot?.stopsAt() ?? Infinity);
  }

  stepEndsAt(): number {
    return this.tightest.ownEndsAt;
  }

  override jobEndsAt(): number {
    if (this.liveRoot) return Infinity;
    // An attempt of `retry()` has no reply to write.
    let endsAt = this.ownLimit.kind === 'step' ? this.ownEndsAt : Infinity;
    for (let outer = this.parent; isStep(outer); outer = outer.parent) {
      if (!outer.ended && outer.ownLimit.kind === 'step') endsAt = outer.ownEndsAt;
    }
    return endsAt;
  }

  isInert(): boolean {
    return this.ended;
  }

  outOfTime(service?: string): Error {
    const { liveRoot } = this;
    if (liveRoot && liveRoot.stopsAt() < this.tightest.ownEndsAt) {
      if (!this.stopReason || liveRoot.stopped) return liveRoot.outOfTime(service);
    }
    return this.stopReason ?? this.expiry();
  }

  override watch(watcher: Watcher): void {
    if (this.ended) governing(this.parent)?.watch(watcher);
    else super.watch(watcher);
  }

  protected override whyExpired(): Error {
    return this.liveRoot?.expired ? this.liveRoot.reason : this.expiry();
  }

  protected override raise(error: Error, provenance: Provenance): Error {
    return this.remote ? shield(error, provenance) : super.raise(error, provenance);
  }

  protected override stopOwnWork(reason: Error): void {
    this.stopReason ??= reason;
    this.detach();
    super.stopOwnWork(reason);
    this.onStopped?.(reason);
  }

  private get liveRoot(): Scope | undefined {
    return this.root?.isInert() ? undefined : this.root;
  }

  /** A step that has ended limits nothing, so the answer is looked for again once that one has. */
  private get tightest(): Step {
    if (!this.earliest.ended || this.ended) return this.earliest;
    this.earliest = this;
    for (let outer = this.parent; isStep(outer); outer = outer.parent) {
      if (!outer.ended && outer.ownEndsAt < this.earliest.ownEndsAt) this.earliest = outer;
    }
    return this.earliest;
  }

  private expiry(): Error {
    const error = new DeadlineExceededError(this.tightest.ownLimit);
    return this.raise(error, { request: this.request, ownLimit: true });
  }

  /** The work is over, in time or not. What it left running passes to the scope around it. */
  private end(): void {
    this.onStopped = undefined;
    this.cancelAtEnd?.();
    this.detach();
    this.ended = true;
    // It leads to earlier steps, as `onStopped` does: a job whose rounds chain would hold them all.
    this.parent = governing(this.parent);
    for (const child of this.bequeath(this.parent) as Iterable<Step>) {
      child.parent = this.parent;
      child.attachTo(this.parent);
      if (child.earliest === this) child.earliest = child.tightest;
    }
  }

  private detach(): void {
    this.alarm?.cancel();
    this.detachFrom(this.parent);
  }
}

/** Not `instanceof`, which fails between two installed copies. */
function isStep(scope: Scope | undefined): scope is Step {
  return scope !== undefined && 'ownEndsAt' in scope;
}
