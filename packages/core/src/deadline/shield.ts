// Working code has `.then()` without `catch`, and calls that nobody awaits. Once a caller can make
// those fail, with a short header or a closed tab, any caller could end the process. So a rejection
// with an error that was raised for a request is kept from Node's last resort. A throw is not: the
// code that it cut short may be in any state.
//
// So is a TypeError that our error has caused, as in a `catch` that reads `error.response.status`. It
// may come indirectly, from a result that is missing. So once the request's deadline has failed any work,
// every TypeError of that request counts. After a timeout that the user has set, which no caller can
// shorten, only those count that failure-trace.ts links to the error.
//
// This filters `process.emit` where a listener might seem enough, because a listener cannot hide an
// error from the service's own `unhandledRejection` handler, which commonly exits.

import { findCause } from '../support/causes';
import { events } from '../support/events';
import { filterEmit } from '../support/filter-emit';
import { processWide } from '../support/process-wide';
import { warnOnce } from '../support/warn';
import { FailureTracer } from './failure-trace';
import type { ServedRequest } from './served-request';
import { store } from './store';

/** What an error was raised for. */
export interface Provenance {
  readonly request: ServedRequest | undefined;
  /** The name of the work that was given up. */
  readonly service?: string;
  /** The work had a limit or a fault of its own, which would have ended it for any request. */
  readonly ownLimit?: boolean;
  /** An overloaded queue refused the work. */
  readonly shed?: boolean;
  /** Stands for the error in an event, if that holds a request's headers or body. */
  readonly reported?: Error;
  /** A step with a signal has failed with it, and only the work within such a step is shielded. */
  readonly passedOn?: boolean;
}

const state = processWide('shield', () => ({
  provenances: new WeakMap<object, Provenance>(),
  /** The errors with which we have destroyed a stream. */
  ofStreams: new WeakSet<object>(),
  /** The requests of which we have failed some work. */
  failed: new WeakSet<ServedRequest>(),
  /** Those among them whose deadline, disconnect or shedding was the cause. */
  failedByDeadline: new WeakSet<ServedRequest>(),
  /** The promises whose rejection was absorbed. */
  promises: new WeakSet<object>(),
  /** Rejections that were reported without their promise, and the request of each. */
  deferred: new WeakMap<object, ServedRequest>(),
  /** Rejections that were found to be unrelated to our errors. */
  unrelated: new WeakSet<object>(),
  tracer: new FailureTracer(),
  keepFiltering: filterEmit(process, absorbs),
}));

/** Keeps a rejection with `error`, or with any error that it causes, from ending the process. */
export function shield<Shielded extends Error>(error: Shielded, provenance: Provenance): Shielded {
  state.provenances.set(error, provenance);
  const { request, service, ownLimit } = provenance;
  if (request && (service || ownLimit)) {
    state.failed.add(request);
    if (!ownLimit) state.failedByDeadline.add(request);
  }
  traceFailure(request);
  state.keepFiltering();
  return error;
}

/** Call when `request` is about to receive a shielded error in a later turn than that of `shield`. */
export function traceFailure(request: ServedRequest | undefined): void {
  if (!request || !state.failed.has(request) || state.failedByDeadline.has(request)) return;
  state.tracer.recordFailure(request);
}

/** Lets a rejection with `error` end the process, unless it comes from within a step with a signal. */
export function passOn(error: Error): Error {
  const reported = provenanceOf(error)?.reported;
  shield(findShielded(error) ?? error, { request: undefined, passedOn: true, reported });
  return error;
}

/**
 * Extends the shield of `error` to the streams that it destroys. It passes from those to streams
 * that we cannot reach, such as one made by `Readable.fromWeb`, and is thrown if nobody listens.
 */
export function shieldStreams(error: unknown): void {
  const shielded = findShielded(error);
  if (shielded) state.ofStreams.add(shielded);
}

/** What `error`, or an error that it wraps, was raised for. */
export function provenanceOf(error: unknown): Provenance | undefined {
  const shielded = findShielded(error);
  return shielded && state.provenances.get(shielded);
}

/** Whether timebound has failed any of the work of `request`. */
export function hasFailedWork(request: ServedRequest | undefined): boolean {
  return request !== undefined && state.failed.has(request);
}

/** Whether that was because of its deadline, a disconnect or shedding, and not a timeout of the user's. */
export function hasFailedByDeadline(request: ServedRequest | undefined): boolean {
  return request !== undefined && state.failedByDeadline.has(request);
}

/** Whether `error`, thrown by the code of `request`, may be the result of work that its deadline failed. */
export function mayFollowFromDeadline(error: unknown, request: ServedRequest | undefined): boolean {
  return hasFailedByDeadline(request) && isShapeError(error);
}

/** Whether `error` is what code throws on a value of an unexpected shape. */
function isShapeError(error: unknown): boolean {
  const { name } = Object(error) as Error;
  return name === 'TypeError' || name === 'RangeError';
}

function findShielded(error: unknown): Error | undefined {
  return findCause(error, (candidate) => state.provenances.has(candidate));
}

function absorbs(name: unknown, subject: unknown, detail: unknown): boolean {
  // Node warns of each promise that is awaited only after it was found unhandled.
  if (name === 'rejectionHandled') return state.promises.has(subject as object);
  const thrown = name === 'uncaughtException' || name === 'uncaughtExceptionMonitor';
  const rejected = name === 'unhandledRejection' || (thrown && detail === 'unhandledRejection');
  if (!thrown && !rejected) return false;
  if (rejected && classifyRejection(subject, thrown ? undefined : detail) === 'deferred')
    return true;
  const error = findShielded(subject);
  if (!error || (provenanceOf(error)?.passedOn && !rejectedIn().remote)) return false;
  // Under --unhandled-rejections=strict, a rejection also comes as an exception: it counts once.
  if (thrown && rejected) return true;
  if (thrown && !state.ofStreams.has(error)) return false;
  if (!thrown) state.promises.add(Object(detail) as object);
  if (name !== 'uncaughtExceptionMonitor') report(provenanceOf(error)?.reported ?? error);
  return true;
}

/**
 * Shields `reason` if a `catch` handler threw it because our error has an unexpected shape.
 *
 * @param promise `undefined` under --unhandled-rejections=strict, where Node first reports the reason
 * alone. That report is suppressed, and is repeated if the promise turns out to be unrelated.
 * @returns `'deferred'` if this report is to be suppressed because another will follow.
 */
function classifyRejection(reason: unknown, promise: unknown): 'deferred' | 'classified' {
  const error = Object(reason) as Error;
  if (!isShapeError(error) || state.unrelated.has(error) || findShielded(error))
    return 'classified';
  const request = state.deferred.get(error) ?? rejectedIn().request;
  if (!request || !state.failed.has(request) || request.isInert()) return 'classified';
  const isCaused = state.failedByDeadline.has(request);
  if (!isCaused && promise === undefined) {
    state.deferred.set(error, request);
    return 'deferred';
  }
  if (isCaused || state.tracer.isAffected(Object(promise) as object)) {
    shield(error, { request, ownLimit: true });
    return 'classified';
  }
  state.unrelated.add(error);
  if (!state.deferred.has(error)) return 'classified';
  void Promise.reject(error);
  return 'deferred';
}

/** Node reports a rejection in the async context that made the promise, or that rejected it. */
function rejectedIn(): { readonly request?: ServedRequest; readonly remote?: boolean } {
  return Object(store.getStore()) as object;
}

function report(error: Error): void {
  const message = "nobody caught a request's deadline error; see the rejection.unhandled event";
  warnOnce(state, message, error);
  events.publish({ type: 'rejection.unhandled', error });
}
