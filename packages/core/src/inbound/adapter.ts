// The seam between the lifecycle and a framework. Both sides are public, through `timebound/http`.

import type { IncomingMessage, OutgoingMessage } from 'node:http';
import type { Deadline } from '../deadline/deadline';

/** What the lifecycle asks of a framework. */
export interface Adapter {
  /** The pattern of the route that has matched, if any, for events and metrics. */
  route?(req: IncomingMessage): unknown;
  /** Whether the route has matched before `deadline()` runs, so that no later one raises its limit. */
  readonly routed?: boolean;
  /**
   * Whether a late handler's `headersSent`, `writableEnded` and `statusCode` show its own reply, and
   * not timebound's. Leave it out for a framework that reads them to know that a request is over.
   */
  readonly hidesReply?: boolean;
  /**
   * timebound is about to answer. A framework that keeps headers of its own sets them on `message`.
   *
   * During a pending write the reply is sent beside `res`, and this is called again if the grace
   * period ends before the handler does.
   *
   * @param hasHandler Whether `res` is about to be ended under a handler that has started, or that is
   * to be unwound.
   * @param message `res`, or the message that is sent beside it.
   */
  beforeReply?(req: IncomingMessage, hasHandler: boolean, message: OutgoingMessage): void;
  /** timebound has answered, and has replaced the methods of `res` with ones that send nothing. */
  afterReply?(req: IncomingMessage): void;
  /** The request has been answered or dropped, and its work is stopped. Wait for no handler. */
  onStop?(req: IncomingMessage): void;
}

/** The life of one request, as an adapter drives it. */
export interface Lifecycle {
  /** What to hand to the user. */
  readonly deadline: Deadline;
  /**
   * Whether timebound has ended the response or dropped the request. During a pending write it is
   * false even after the 504, and the framework should continue as if there had been none.
   */
  readonly answered: boolean;
  /** The error that the request's signal aborts with. */
  readonly reason: Error;
  /** The `graceMs` option: how long a handler that has been given up is waited for. */
  readonly graceMs: number;

  /**
   * Calls `next` under the deadline when the request's turn comes, unless it is refused first.
   *
   * @param unwind Is called instead if it is refused. Give it if earlier handlers must hear of that.
   */
  start(next: () => void, unwind?: (reason: Error) => void): void;
  /** Whether a further handler may start. If the time has run out unnoticed, the 504 is sent now. */
  mayContinue(): boolean;
  /** A handler has returned. If with a promise, the deadline governs for as long as that is pending. */
  follow(result: unknown): void;
  /** The handlers have settled on `body`. A stream counts as begun, though its headers may wait. */
  onBody(body: unknown): void;
  /** An error has escaped a handler. If it is about time, timebound answers. */
  onError(error: unknown): void;
  /** Like `onError`, for an error that the service's catch-all has turned into `res.statusCode`. */
  onCaughtError(error: unknown): void;
  /** The handlers are done, for a framework that does not end a response that has no reader. */
  onHandlersEnded(): void;
  /** Whether `error` only repeats that the request was given up, and so is no fault to log. */
  explains(error: unknown): boolean;
  /** Like `explains`, for an adapter that then drops `error`, so that no handler will end `res`. */
  absorb(error: unknown): boolean;
}
