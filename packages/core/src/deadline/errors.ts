import { findCause, keepTraceable } from '../support/causes';
import type { LimitKind } from '../support/event-types';

/** A limit, as configured or as a caller's header gave it. */
export interface Limit {
  readonly kind: LimitKind;
  readonly ms: number;
}

// Brands, since `instanceof` fails between two installed copies. They are the same in every version.
const DEADLINE_EXCEEDED = Symbol.for('timebound.v1.DeadlineExceededError');
const CALLER_GONE = Symbol.for('timebound.v1.CallerGoneError');

/** None says "timeout": OpenAI's SDK replaces an error that does, and drops its cause. */
const WHOSE: Record<LimitKind, string> = {
  local: 'the local limit',
  caller: "the caller's limit",
  stream: 'the stream limit',
  step: "withDeadline's limit",
  call: "the call's limit",
  attempt: "the attempt's limit",
  client: "the client's limit",
  default: 'the default limit on a call',
};

export function describeLimit({ kind, ms }: Limit): string {
  // Such a request can only have been shed.
  if (ms === Infinity) return 'Deadline exceeded: too many requests are waiting';
  return `Deadline exceeded: ${WHOSE[kind]} of ${Math.round(ms)} ms ran out`;
}

/** Time ran out. Test for it with {@link isDeadlineExceeded}, which also sees it when wrapped. */
export class DeadlineExceededError extends Error {
  override name = 'DeadlineExceededError';
  /** `ERR_DEADLINE_EXCEEDED`. */
  code = 'ERR_DEADLINE_EXCEEDED';
  /** 504. Writable, because Koa assigns to it. */
  status = 504;
  /** 504, under the name that Express and NestJS read. */
  statusCode = 504;
  /** As in http-errors. NestJS 12 ignores the `statusCode` of an error that lacks this field. */
  expose = false;
  /** Which limit ran out, if timebound raised the error. */
  readonly limit: LimitKind | undefined;
  /** How long that limit was. */
  readonly limitMs: number | undefined;

  constructor(limit: Limit | string = 'Deadline exceeded', options?: { cause?: unknown }) {
    super(typeof limit === 'string' ? limit : describeLimit(limit), options);
    this.limit = typeof limit === 'string' ? undefined : limit.kind;
    this.limitMs = typeof limit === 'string' ? undefined : limit.ms;
  }
}

/** The reason with which a request's signal aborts when its caller has closed the connection. */
export class CallerGoneError extends Error {
  override name = 'CallerGoneError';
  /** `ERR_CALLER_GONE`. */
  code = 'ERR_CALLER_GONE';

  constructor(message = 'The caller closed the connection before the response was complete') {
    super(message);
  }
}

Object.defineProperty(DeadlineExceededError.prototype, DEADLINE_EXCEEDED, { value: true });
Object.defineProperty(CallerGoneError.prototype, CALLER_GONE, { value: true });
keepTraceable(DeadlineExceededError.prototype);
keepTraceable(CallerGoneError.prototype);

/** Whether `error` is a {@link DeadlineExceededError}, an adapter's form of it, or caused by one. */
export function isDeadlineExceeded(error: unknown): boolean {
  return findCause(error, (candidate) => DEADLINE_EXCEEDED in candidate) !== undefined;
}

/** The limit that `error`, or a deadline error that it wraps, says has run out. */
export function limitNamedBy(error: unknown): Limit | undefined {
  const named = findCause<DeadlineExceededError>(error, (one) => DEADLINE_EXCEEDED in one);
  return named?.limit && { kind: named.limit, ms: named.limitMs as number };
}

/** Whether `error` is a {@link CallerGoneError}, an adapter's form of it, or caused by one. */
export function isCallerGone(error: unknown): boolean {
  return findCause(error, (candidate) => CALLER_GONE in candidate) !== undefined;
}

/**
 * An error for a limit that a timer found spent. The stack would show only the timer, yet keep in
 * memory whatever is on it, and capturing it is most of the cost of an error.
 */
export function withoutStack<Made extends Error>(make: () => Made): Made {
  const { stackTraceLimit } = Error;
  // `Reflect.set` does not throw under --frozen-intrinsics.
  Reflect.set(Error, 'stackTraceLimit', 0);
  try {
    return make();
  } finally {
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}

/** An error of the same class and with the same fields, caused by `original`. */
export function twinOf(original: Error): Error {
  const twin = withoutStack(() => new Error(original.message, { cause: original }));
  const prototype = Object.getPrototypeOf(original) as object;
  return Object.setPrototypeOf(Object.assign(twin, original), prototype) as Error;
}
