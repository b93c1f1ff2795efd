import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import type { DeadlineExceededError } from '../deadline/errors';
import type { Priority } from '../support/priority';

/** What `onTimeout` returns. A part that is left out keeps its default. */
export interface TimeoutReply {
  /** @default 504 */
  status?: number;
  /**
   * Added to ours. `Content-Length`, `Transfer-Encoding` and `Connection` cannot be changed.
   * @default {}
   */
  headers?: OutgoingHttpHeaders;
  /**
   * A string is sent as text, bytes as they are, and anything else as JSON.
   * @default an `application/problem+json` document
   */
  body?: unknown;
}

/**
 * Options of the `deadline()` middleware. A later `deadline()` on the same request replaces the ones
 * that it names, and keeps the rest.
 */
export interface DeadlineOptions<Req = IncomingMessage> {
  /** The time that a request has, from its arrival, to begin its response. May be `Infinity`. */
  limitMs: number;
  /**
   * How long past the deadline a write that is under way is seen through. 0 stops it at the deadline,
   * which suits POSTs that only read.
   * @default 10_000
   */
  graceMs?: number;
  /**
   * Whether a write request is taken to have written once this process has used a connection that
   * timebound cannot read, such as MySQL's or Redis's. Give `false` where POSTs mostly read, as in
   * GraphQL, and call `markWrite()` in those that write.
   * @default true
   */
  assumeWrites?: boolean;
  /**
   * The header, or headers, that carry the caller's time. The smallest value counts.
   * @default 'X-Timeout-Ms'
   */
  header?: string | readonly string[];
  /**
   * Whether to read the caller's headers, and to answer with markers. Give `true` behind a gateway
   * that passes the client's address on, and `false` behind a proxy that hides it.
   * @default if the peer, and every client that it names, has a loopback or private address
   */
  trustHeader?: boolean | ((req: Req) => boolean);
  /**
   * Shapes the reply to a request that ran out of time. It must be synchronous; if it throws, or
   * returns what HTTP cannot carry, the default is sent.
   * @default 504 with `application/problem+json`
   */
  onTimeout?: (req: Req, error: DeadlineExceededError) => TimeoutReply | undefined;
  /**
   * What a hang-up does. With `true` the signal aborts and work is stopped at once, for every method;
   * with `false`, nothing happens.
   * @default for reads and begun responses, the signal aborts and work is stopped a second later
   */
  cancelOnDisconnect?: boolean;
  /**
   * The time, from arrival, within which a response that has begun must end. The connection is
   * destroyed, so that the client can tell that the body was cut.
   * @default Infinity
   */
  streamLimitMs?: number;
  /**
   * A header in which a trusted proxy stamps the request's arrival (`t=<seconds.ms>` or epoch
   * milliseconds), so that time queued upstream is charged.
   * @default none
   */
  requestStartHeader?: string;
  /**
   * Whether requests may be queued, and shed, while the event loop is saturated or their route
   * answers almost nobody. A function exempts those for which it returns `false`. Only the first
   * `deadline()` on a request decides.
   * @default true
   */
  admission?: boolean | ((req: Req) => boolean);
  /**
   * Under overload, higher goes first and is shed last. Calls pass it on. A function that returns
   * `undefined` leaves it to the caller.
   * @default a trusted caller's `X-Priority`, or 'normal'
   */
  priority?: Priority | ((req: Req) => Priority | undefined);
  /**
   * `false` only reports events: nothing is answered, aborted, queued or refused, no deadline header
   * is sent, and the deadline reads as unlimited. Retries still run.
   * @default true
   */
  enforce?: boolean;
}
