import { getEventListeners, setMaxListeners } from 'node:events';
import { inspect } from 'node:util';
import { now } from './clock';
import { Deadline } from './deadline';
import { DeadlineExceededError, type Limit, withoutStack } from './errors';
import { DEFAULT_GRACE_MS } from './margin';
import type { ServedRequest } from './served-request';
import { type Provenance, shield } from './shield';
import { store } from './store';

/** The innermost scope, from `carried` outwards, that is not inert. */
export function governing(carried: Scope | undefined): Scope | undefined {
  let scope = carried;
  while (scope?.isInert()) scope = scope.parent;
  return scope;
}

/** Work that timebound ends by itself: a call, a query, a wait in a queue. */
export interface Watcher {
  onStop(reason: Error): void;
  /** The caller of a begun response has left, so nothing that is read for it can be delivered. */
  onStreamLost?(reason: Error): void;
  /** The request's deadline has failed some other work, and the handler has then responded with success. */
  onFallbackSent?(): void;
  /** A step around it has reached its limit. @returns Whether it has failed its caller for that. */
  onStepOver?(reason: Error): boolean;
}

/**
 * A deadline with its inner workings: a request, a `withDeadline` step or an attempt of `retry()`.
 *
 * Two things happen to a scope that runs out. It is *told*: its signal aborts and it reads as
 * expired, which only code that asks will notice. And it is *stopped*: its watchers are ended. That
 * reaches code that never asked, so it may come later. Scopes form a tree, and both pass down it.
 */
export abstract class Scope extends Deadline {
  /** A response may begin after its time was seen to be up, and must not take that back. */
  private seenExpired = false;
  private cause: Error | undefined;
  private controller: AbortController | undefined;
  /** Most work comes one piece at a time, and V8 rebuilds a set whenever it empties. */
  private firstWatcher: Watcher | undefined;
  private laterWatchers: Set<Watcher> | undefined;
  private children: Set<Scope> | undefined;

  /** The scope that takes over once this one is inert. */
  abstract get parent(): Scope | undefined;

  /** The inbound request that this work is for. */
  abstract get request(): ServedRequest | undefined;

  /** The limit that ends this scope first. */
  abstract get limit(): Limit;

  /** When it is told, on the clock of `now()`. A request's moves, so do not keep it. */
  abstract endsAt(): number;

  /** When it is stopped, as things stand. A write or a reply may yet put that off. */
  abstract stopsAt(): number;

  /** The earliest limit that the user has set on a step around this work. No grace extends it. */
  abstract stepEndsAt(): number;

  /** Whether its handler or function has ended, so that it no longer governs what it left running. */
  abstract isInert(): boolean;

  /**
   * The error for work that is given up because too little of this scope is left. The request hears
   * of it, so that it answers 504 if the error escapes.
   *
   * @param service The work's name, for when another request turns out to be waiting for it.
   */
  abstract outOfTime(service?: string): Error;

  /** Outside a request, the outermost `withDeadline` takes its place as the deadline. This is its end. */
  jobEndsAt(): number {
    return Infinity;
  }

  remainingMs(): number {
    const ms = this.seenExpired ? 0 : Math.max(this.endsAt() - now(), 0);
    if (ms === 0) this.seenExpired = true;
    return ms;
  }

  get expired(): boolean {
    return this.remainingMs() === 0;
  }

  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      // A request may well hand its signal to more than ten things at once.
      setMaxListeners(Infinity, this.controller.signal);
      if (this.expired) this.controller.abort(this.reason);
    }
    return this.controller.signal;
  }

  throwIfExpired(): void {
    if (this.expired) throw this.reason;
  }

  /** Why an expired scope was told. Made on first use: most shed requests never need it. */
  get reason(): Error {
    return (this.cause ??= withoutStack(() => this.whyExpired()));
  }

  get stopped(): boolean {
    return this.stopsAt() <= now();
  }

  /** For work that has been stopped and cannot be ended safely: how long it may still be waited for. */
  graceEndsAt(): number {
    return now() + (this.request?.graceMs ?? DEFAULT_GRACE_MS);
  }

  /** The error for work that an overloaded queue refuses. If it escapes, the request is shed. */
  shed(service: string): Error {
    this.request?.noteShed();
    const error = new DeadlineExceededError(`Deadline exceeded: ${service} is overloaded`);
    return this.raise(error, { request: this.request, service, shed: true });
  }

  /** Some client has sent a write from this scope. */
  noteWrite(): void {
    this.request?.noteWrite();
  }

  /** A write that was sent from this scope has succeeded. */
  noteCompletedWrite(): void {
    this.request?.noteCompletedWrite();
  }

  /** Tells `watcher` when the scope is stopped. Check `stopped` first: the past is not replayed. */
  watch(watcher: Watcher): void {
    if (!this.laterWatchers?.size) this.firstWatcher ??= watcher;
    if (watcher !== this.firstWatcher) (this.laterWatchers ??= new Set()).add(watcher);
  }

  unwatch(watcher: Watcher): void {
    if (watcher === this.firstWatcher) this.firstWatcher = undefined;
    else if (!this.laterWatchers?.delete(watcher) && this.isInert()) {
      governing(this.parent)?.unwatch(watcher);
    }
  }

  /** A logger that is given a deadline must not reach the request, and its credentials, through it. */
  toJSON(): object {
    const { expired } = this;
    return { remainingMs: this.remainingMs(), expired, signal: { aborted: expired } };
  }

  [inspect.custom](): object {
    return this.toJSON();
  }

  /** Whether any work would be ended by a stop. */
  get isWatched(): boolean {
    return Boolean(this.firstWatcher || this.laterWatchers?.size || this.children?.size);
  }

  /** Whether any work would be ended by the signal. */
  get isListenedTo(): boolean {
    return !!this.controller && getEventListeners(this.controller.signal, 'abort').length > 0;
  }

  get wasSeenExpired(): boolean {
    return this.seenExpired;
  }

  protected whyExpired(): Error {
    return this.outOfTime();
  }

  protected raise(error: Error, provenance: Provenance): Error {
    // Only a request has a caller: a job's unhandled timeout should end it like any other error.
    return provenance.request ? shield(error, provenance) : error;
  }

  /** Aborts the signals of this scope and all within it. The first cause wins. */
  tell(cause?: Error): void {
    this.seenExpired = true;
    this.cause ??= cause;
    if (!this.controller && !this.children) return;
    const { reason } = this;
    this.visit((scope) => {
      scope.seenExpired = true;
      scope.cause ??= reason;
      scope.controller?.abort(scope.cause);
    });
  }

  /** Ends the work of this scope and all within it. */
  stop(reason = this.isWatched ? this.reason : undefined): void {
    if (reason) this.visit((scope) => scope.stopOwnWork(reason));
  }

  protected stopOwnWork(reason: Error): void {
    const watchers = this.listWatchers();
    this.firstWatcher = this.laterWatchers = this.children = undefined;
    watchers?.forEach((watcher) => watcher.onStop(reason));
  }

  loseStream(): void {
    this.visitWatchers((watcher) => watcher.onStreamLost?.(this.reason));
  }

  /** Fails the calls within it that have no answer yet. @returns Whether there were any. */
  protected failCalls(reason: Error): boolean {
    let any = false;
    this.visitWatchers((watcher) => {
      if (watcher.onStepOver?.(reason)) any = true;
    });
    return any;
  }

  /** Becomes one of the scopes within `parent`. */
  protected attachTo(parent: Scope | undefined): void {
    if (parent) (parent.children ??= new Set()).add(this);
  }

  protected detachFrom(parent: Scope | undefined): void {
    parent?.children?.delete(this);
  }

  /** Passes the work that is still running to `heir`, and returns the scopes that need a new parent. */
  protected bequeath(heir: Scope | undefined): Iterable<Scope> {
    const { children } = this;
    const watchers = this.listWatchers();
    this.firstWatcher = this.laterWatchers = this.children = undefined;
    if (heir) watchers?.forEach((watcher) => heir.watch(watcher));
    return children ?? [];
  }

  /** The scopes within this one go on under their own limits alone. */
  protected releaseChildren(): void {
    this.children = undefined;
  }

  /** Oldest first. */
  private listWatchers(): Watcher[] | undefined {
    const { firstWatcher, laterWatchers } = this;
    return firstWatcher
      ? [firstWatcher, ...(laterWatchers ?? [])]
      : laterWatchers && [...laterWatchers];
  }

  protected visitWatchers(act: (watcher: Watcher) => void): void {
    this.visit((scope) => scope.listWatchers()?.forEach(act));
  }

  /** Outermost first, and with no recursion: steps may be nested deeper than the stack allows. */
  private visit(act: (scope: Scope) => void): void {
    const tree: Scope[] = [this];
    for (const scope of tree) for (const child of scope.children ?? []) tree.push(child);
    // Detached, so that a listener's clean-up calls are not refused.
    store.run(undefined, () => tree.forEach(act));
  }
}
