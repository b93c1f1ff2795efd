import type { OpenBody } from './http/bodies';
import type { Stamp } from './http/stamp';
import type { Failure } from './rules/failure';
import type { AttemptPlan, TimeLeft } from './rules/limits';

/** How a transport's promise settled. */
export type Settled<Value> =
  | { readonly kind: 'value'; readonly value: Value }
  | { readonly kind: 'error'; readonly error: unknown };

/** The service of a call whose URL cannot be parsed, and which therefore fails at once. */
export const UNKNOWN_ORIGIN = 'unknown';

/** One send, as its transport sees it. */
export interface Sending {
  /** 1 for the first attempt. */
  readonly number: number;
  /** What the call's limits had left when the attempt began. */
  readonly left: TimeLeft;
  readonly plan: AttemptPlan;
  /** Made on first use. A transport that can do without one sets {@link onAbort}. */
  readonly signal: AbortSignal;
  onAbort: ((reason: unknown) => void) | undefined;
  /** The headers to send now: to the call's own URL, or to where a redirect leads. */
  stamp(redirectedTo?: URL): Stamp;
  /** Whether some hosts get our headers and others do not. */
  readonly choosesHosts: boolean;
  /** Takes the default limit off our hands: the headers are in, or the transport times them. */
  liftDefaultLimit(): void;
}

/**
 * One call of some client, as the call loop needs it. A transport translates; the loop decides.
 * What only a failure needs is a method, so that a success does not pay for it. The defaults are
 * those of a plain function, which has no URL, headers or body.
 */
export abstract class Transport<Value> {
  /** Whether the call's limits go on applying to an {@link openBody}. */
  readonly limitsBody: boolean = false;

  /**
   * @param method In upper case; `undefined` if this is not HTTP.
   * @param signal The user's own.
   * @param clientTimeoutMs The client's own timeout, to be shared by all attempts.
   */
  constructor(
    readonly method: string | undefined,
    readonly signal: AbortSignal | undefined,
    readonly clientTimeoutMs = Infinity,
  ) {}

  /** The default name of the service. */
  abstract origin(): string;

  abstract send(sending: Sending): Promise<Value>;

  /** Takes in an attempt's result, and says how it failed; `undefined` for a success. */
  abstract receive(settled: Settled<Value>, sending: Sending): Failure | undefined;

  /** `undefined` if it cannot be parsed, in which case `send` will say so. */
  url(): URL | undefined {
    return undefined;
  }

  hasIdempotencyKey(): boolean {
    return false;
  }

  isReplayable(): boolean {
    return true;
  }

  /** Lets `edit` change the headers of the attempts that are still to be sent. */
  async editHeaders(edit: (headers: Headers) => unknown): Promise<void> {
    await edit(new Headers());
  }

  /** The body of a response, if it is still arriving. */
  openBody?(settled: Settled<Value>): OpenBody | undefined;
  /** The same result, with a body that can be read after `copy` has used up the open one. */
  withBodyCopy?(settled: Settled<Value>, copy: (body: OpenBody) => OpenBody): Settled<Value>;
  /** We have given the call up, so nobody will read the rest of its request body. */
  closeRequestBody?(reason: unknown): void;
  /** Makes an error that holds a callee's 504 say that it means `reason`. */
  blame?(error: Error, reason: Error): void;

  /** The client's way to say that time ran out, or that our caller left. */
  errorFor(reason: Error): Error {
    return reason;
  }

  /** The client's way to say that the user cancelled. */
  cancelError(reason: unknown): unknown {
    return reason;
  }
}
