// Finds the promises through which the timeout of a step or a call propagates. shield.ts uses them to
// distinguish a `catch` handler that throws on our error from an unrelated bug in the same request.
//
// - Error-handling code is the request's code that runs in the event loop turn of the failure, and the
//   continuations of the promises that such code creates or awaits.
// - A promise is affected if it existed at the failure and error-handling code settles it, or if it is
//   chained to an affected promise. A promise that error-handling code starts is new work, and is not.
//
// Promise hooks slow down every promise, so they are enabled only while such a request is running.

import { promiseHooks } from 'node:v8';
import { setImmediate, setTimeout } from '../support/real-timers';
import type { ServedRequest } from './served-request';
import { store } from './store';

const PRUNE_INTERVAL_MS = 100;

/** The end of the trace of a handler that never ends: a minute after its latest failure. */
const MAX_PRUNE_COUNT = 60_000 / PRUNE_INTERVAL_MS;

interface Trace {
  /** Whether the request's code in the current turn of the event loop is error-handling code. */
  isHandling: boolean;
  /** The promises that it has created since its latest failure; `undefined` during that failure. */
  newPromises: WeakSet<object> | undefined;
  /** How many prune intervals have passed since its latest failure. */
  pruneCount: number;
}

export class FailureTracer {
  private readonly traces = new Map<ServedRequest | undefined, Trace>();
  private readonly affectedPromises = new WeakSet<object>();
  /** The promises whose reaction is error-handling code. */
  private readonly continuations = new WeakMap<object, Trace>();
  /** Work may be failed from a timer or a socket, whose async context has no request. */
  private latestTrace: Trace | undefined;
  private disableHooks: (() => void) | undefined;

  /** Call before the error is delivered to the code of `request`, in the same turn. */
  recordFailure(request: ServedRequest): void {
    const trace = this.traces.get(request) ?? this.startTrace(request);
    this.latestTrace = trace;
    trace.pruneCount = 0;
    startHandling(trace);
    if (!trace.newPromises) return;
    // Work that is refused synchronously fails before its caller has attached a `catch` handler.
    trace.newPromises = undefined;
    void Promise.resolve().then(() => (trace.newPromises = new WeakSet()));
  }

  isAffected(promise: object): boolean {
    return this.affectedPromises.has(promise);
  }

  private startTrace(request: ServedRequest): Trace {
    const trace: Trace = { isHandling: false, newPromises: new WeakSet(), pruneCount: 0 };
    this.traces.set(request, trace);
    if (this.disableHooks) return trace;
    this.disableHooks = promiseHooks.createHook({
      init: (promise, parent) => this.onInit(promise, parent),
      before: (promise) => startHandling(this.continuations.get(promise)),
      settled: (promise) => this.onSettled(promise),
    }) as () => void;
    this.schedulePrune();
    return trace;
  }

  private onInit(promise: object, parent: object | undefined): void {
    const trace = this.traces.get(getCurrentRequest());
    if (!trace) return;
    const isChained = parent !== undefined && this.affectedPromises.has(parent);
    if (isChained) this.affectedPromises.add(promise);
    if (isChained || trace.isHandling) this.continuations.set(promise, trace);
    trace.newPromises?.add(promise);
  }

  private onSettled(promise: object): void {
    const request = getCurrentRequest();
    const trace = request ? this.traces.get(request) : this.latestTrace;
    if (trace?.isHandling && !trace.newPromises?.has(promise)) this.affectedPromises.add(promise);
  }

  private schedulePrune(): void {
    store.run(undefined, () => setTimeout(() => this.prune(), PRUNE_INTERVAL_MS).unref());
  }

  private prune(): void {
    for (const [request, trace] of this.traces) {
      if (request?.isInert() || ++trace.pruneCount > MAX_PRUNE_COUNT) this.traces.delete(request);
    }
    if (this.traces.size > 0) return this.schedulePrune();
    this.disableHooks?.();
    this.disableHooks = this.latestTrace = undefined;
  }
}

function startHandling(trace: Trace | undefined): void {
  if (!trace || trace.isHandling) return;
  trace.isHandling = true;
  setImmediate(() => (trace.isHandling = false));
}

function getCurrentRequest(): ServedRequest | undefined {
  return (store.getStore() as { readonly request?: ServedRequest } | undefined)?.request;
}
