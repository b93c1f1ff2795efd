/**
 * Which limit ran out.
 *
 * - `local`: `limitMs` of the middleware
 * - `caller`: the time that the caller's header gave
 * - `stream`: `streamLimitMs`
 * - `step`: the first argument of `withDeadline`
 * - `call`: `timeoutMs`
 * - `attempt`: `attemptTimeoutMs`
 * - `client`: axios's own `timeout`
 * - `default`: the 30 s of a call that nothing else limits
 */
export type LimitKind =
  'local' | 'caller' | 'stream' | 'step' | 'call' | 'attempt' | 'client' | 'default';

/** The gate that stopped a retry, in the order in which the gates are tried. */
export type RetryRefusal = 'attempts' | 'unsafe' | 'body' | 'marker' | 'deadline' | 'budget';

/**
 * How timebound knows that a request has a write under way.
 *
 * - `seen`: it has sent one over HTTP or through a wrapped pool, or its caller has one
 * - `assumed`: this process has since used a connection that timebound cannot read
 * - `marked`: its handler called `markWrite()`
 */
export type WriteKind = 'seen' | 'assumed' | 'marked';

/** The time that a request spent waiting for one thing. */
export interface SpentTime {
  /** `queue`, a call's origin, `postgres` or a bulkhead's name; in a callee, `<callee> > <name>`. */
  readonly name: string;
  /** Whole milliseconds. Work done in parallel under one name counts once. */
  readonly ms: number;
}

/** A limit that a service further down set for itself, and that ran out. */
export interface CalleeLimit {
  /** The origins that lead to that service, as in `http://orders > http://stock`. */
  readonly service: string;
  readonly limit: LimitKind;
  readonly limitMs: number;
}

/** What every event about an inbound request holds. */
export interface RequestFacts {
  readonly method: string;
  /** The URL's path, without its query string. It is the caller's text: no label for a metric. */
  readonly path: string;
  /** The pattern of the route, once the router has matched one. */
  readonly route: string | undefined;
}

/** What every event about a call holds. A query and a bulkhead's job are calls too. */
export interface CallFacts {
  /** The name under which the budget counts the call, `postgres`, or a bulkhead's name. */
  readonly service: string;
  /** The HTTP method; `undefined` for any other call. */
  readonly method: string | undefined;
  /** Attempts sent so far, including one that the event announces. */
  readonly attempt: number;
  /** The time that the call had when it began: 0 for none, `Infinity` if nothing limited it. */
  readonly grantedMs: number;
  /** The time since it began, waits included. */
  readonly elapsedMs: number;
}

/** How the last attempt of a call failed. */
export interface FailureFacts {
  /** The status of the response, if one arrived. */
  readonly status: number | undefined;
  /** The error's code, such as `ECONNRESET`, if none did. */
  readonly code: string | undefined;
}

/** What a call that ends with a 504 adds, if it was made for a request. */
export interface CalleeAccount {
  /** Where that request's time has gone so far, largest first. */
  readonly spent?: readonly SpentTime[];
  /** The limit that ran out at a service further down, if that service said so. */
  readonly calleeLimit?: CalleeLimit;
}

/** The limit that ran out. */
export interface LimitFacts {
  /** Which one. */
  readonly limit: LimitKind;
  /** How long it was. */
  readonly limitMs: number;
  /** `false` under `enforce: false`: this would have happened, and did not. */
  readonly enforced: boolean;
}

/** A request ran out of time. */
export interface RequestExpiredEvent extends RequestFacts, LimitFacts {
  readonly type: 'request.expired';
  /** `queued` means that it was shed, by admission or by the queue for something that it needed. */
  readonly stage: 'arrival' | 'queued' | 'running';
  /** The time since the request arrived. */
  readonly elapsedMs: number;
  /** What it had been waiting for, longest first. */
  readonly spent: readonly SpentTime[];
  /** The limit that ran out further down, if a callee has named one. */
  readonly calleeLimit: CalleeLimit | undefined;
  /** Present if it has a write under way, so that its work goes on after the 504. */
  readonly write?: WriteKind;
}

/** A handler ended after its deadline. */
export interface RequestOverranEvent extends RequestFacts, LimitFacts {
  readonly type: 'request.overran';
  /** The time that it really took, since the request arrived. */
  readonly elapsedMs: number;
}

/** A request failed because it awaited work that another request's deadline or hang-up stopped. */
export interface RequestForeignDeadlineEvent extends RequestFacts {
  readonly type: 'request.foreignDeadline';
  /** The shared call, which belongs in `withoutDeadline`; `undefined` if a signal ended the work. */
  readonly service: string | undefined;
}

/** The caller closed the connection before the response was complete. */
export interface RequestDisconnectedEvent extends RequestFacts {
  readonly type: 'request.disconnected';
  /** Whether the request's signal aborted for it. */
  readonly cancelled: boolean;
  /** The time since the request arrived. */
  readonly elapsedMs: number;
}

/** A handler wrote to the response after the 504. Sent once per request. */
export interface RequestLateWriteEvent extends RequestFacts {
  readonly type: 'request.lateWrite';
  /** The time since the request arrived. */
  readonly elapsedMs: number;
}

/** Nobody caught an error that a caller caused, and timebound kept it from ending the process. */
export interface RejectionUnhandledEvent {
  readonly type: 'rejection.unhandled';
  /** timebound's error, without wrappers that may hold secrets, or what a `catch` threw over it. */
  readonly error: Error;
}

/** A header of timebound's wire format could not be read, and was ignored. */
export interface HeaderInvalidEvent extends RequestFacts {
  readonly type: 'header.invalid';
  /** The header's name, in lower case. */
  readonly header: string;
  /** The first 64 characters of its value. */
  readonly value: string;
}

/** A caller from outside sent a deadline, which was ignored. */
export interface HeaderUntrustedEvent extends RequestFacts {
  readonly type: 'header.untrusted';
  /** The header's name, in lower case. */
  readonly header: string;
}

/** A call was not sent because no time was left for it. */
export interface CallRefusedEvent extends CallFacts {
  readonly type: 'call.refused';
  /**
   * The limit that left no time, `disconnect` if the caller had gone, or `queue` if the queue for
   * an overloaded service refused it early.
   */
  readonly limit: LimitKind | 'disconnect' | 'queue';
  /** `false` under `enforce: false`: the call was sent all the same. */
  readonly enforced: boolean;
}

/** A call ran out of time after it had been sent. */
export interface CallExpiredEvent extends CallFacts, LimitFacts {
  readonly type: 'call.expired';
}

/** A call failed for a reason that is neither a limit nor a refused retry. */
export interface CallFailedEvent extends CallFacts, FailureFacts, CalleeAccount {
  readonly type: 'call.failed';
  /** `final`: not worth a retry. `cancelled`: by its own signal. `disconnect`: our caller left. */
  readonly reason: 'final' | 'cancelled' | 'disconnect';
}

/** A retry is being sent. */
export interface RetrySentEvent extends CallFacts, FailureFacts {
  readonly type: 'retry.sent';
  /** The wait that came before it. */
  readonly waitMs: number;
}

/** A backup attempt is being sent beside a slow one. */
export interface HedgeSentEvent extends CallFacts {
  readonly type: 'hedge.sent';
}

/** A failure was worth a retry, and a gate said no. */
export interface RetryRefusedEvent extends CallFacts, FailureFacts, CalleeAccount {
  readonly type: 'retry.refused';
  readonly reason: RetryRefusal;
}

/** What both events about the limit at the door hold. */
export interface DoorFacts {
  /** Each is a method and a path such as `GET /orders/*`. It may hold callers' text: no label. */
  readonly routes: readonly string[];
}

/** A route answers almost nobody, so only as many of its requests now run as can finish in time. */
export interface DoorLimitedEvent extends DoorFacts {
  readonly type: 'door.limited';
  /** `relapse`: it failed again as soon as a limit had been lifted as `useless`. */
  readonly reason: 'unanswered' | 'relapse';
}

/** A limit at the door has been lifted. */
export interface DoorLiftedEvent extends DoorFacts {
  readonly type: 'door.lifted';
  /** `unneeded`: it is far from full. `useless`: requests are slow or lost even when few run. */
  readonly reason: 'unneeded' | 'useless';
}

/** Everything that `onEvent` reports. Narrow it by `type`. */
export type TimeboundEvent =
  | RequestExpiredEvent
  | RequestOverranEvent
  | RequestForeignDeadlineEvent
  | RequestDisconnectedEvent
  | RequestLateWriteEvent
  | RejectionUnhandledEvent
  | HeaderInvalidEvent
  | HeaderUntrustedEvent
  | CallRefusedEvent
  | CallExpiredEvent
  | CallFailedEvent
  | RetrySentEvent
  | HedgeSentEvent
  | RetryRefusedEvent
  | DoorLimitedEvent
  | DoorLiftedEvent;
