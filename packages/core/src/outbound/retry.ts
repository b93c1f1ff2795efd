import { now } from '../deadline/clock';
import { DeadlineExceededError, isDeadlineExceeded } from '../deadline/errors';
import { provenanceOf } from '../deadline/shield';
import { Step } from '../deadline/step';
import { checkValue, FUNCTION, NAME, required, type Rules, SIGNAL } from '../support/options';
import { Call } from './loop/call';
import { asOwnFault } from './loop/time';
import type { LoopOptions, UpcomingRetry } from './options';
import { type Failure, unanswered } from './rules/failure';
import { callSettings, LOOP_RULES } from './settings';
import { type Sending, type Settled, Transport } from './transport';

/** What the function given to {@link retry} is told about each attempt. */
export interface RetryContext {
  /** Aborts when the attempt's time is up, our caller has left, or the call is cancelled. */
  readonly signal: AbortSignal;
  /** How long this attempt may take, for a client with a timeout of its own. It may be `Infinity`. */
  readonly timeoutMs: number;
  /** 1 for the first attempt. */
  readonly attempt: number;
}

/** Options of {@link retry}. */
export interface RetryOptions extends LoopOptions {
  /** The name under which the budget and the events count the call. */
  service: string;
  /**
   * Whether an error is worth a retry and the operation is safe to repeat after it. An attempt that
   * reaches `attemptTimeoutMs` comes here as a `DeadlineExceededError`.
   */
  retryOn: (failure: { readonly error: unknown }) => boolean;
  /**
   * Runs just before each attempt after the first, and is awaited within the call's limits. If it
   * throws, the call rejects with that error.
   * @default none
   */
  beforeRetry?: (retry: Omit<UpcomingRetry, 'headers'>) => unknown;
  /**
   * Cancels the call, which then rejects with the signal's reason.
   * @default none
   */
  signal?: AbortSignal;
}

type Operation<Result> = (context: RetryContext) => Result | PromiseLike<Result>;

const RULES: Rules<RetryOptions> = {
  ...LOOP_RULES,
  service: required(NAME),
  retryOn: required(FUNCTION),
  beforeRetry: FUNCTION,
  signal: SIGNAL,
};

/** It is `retryOn` that decides what is safe to repeat. */
const REPEATABLE = callSettings('retry()', { idempotent: true });

/**
 * Calls `fn` until it succeeds, within the ambient deadline and the retry budget: the loop behind
 * the HTTP adapters, for anything else. If no retry is allowed, it rejects with the last error.
 *
 * @example
 * await retry(({ signal }) => queue.publish(message, { signal }), {
 *   service: 'queue',
 *   retryOn: ({ error }) => error instanceof BrokerBusyError,
 * });
 */
export async function retry<Result>(fn: Operation<Result>, options: RetryOptions): Promise<Result> {
  checkValue('retry()', 'fn', fn, FUNCTION);
  const settings = callSettings('retry()', options ?? {}, REPEATABLE, RULES);
  return new Call(new FunctionTransport(fn, options), settings).run();
}

class FunctionTransport<Result> extends Transport<Result> {
  constructor(
    private readonly fn: Operation<Result>,
    private readonly options: RetryOptions,
  ) {
    super(undefined, options.signal);
  }

  origin(): string {
    return this.options.service;
  }

  send(sending: Sending): Promise<Result> {
    const { left, plan, number } = sending;
    const limitMs = Math.min(this.options.attemptTimeoutMs ?? Infinity, left.call);
    const scope = new AttemptScope(limitMs, plan.grantMs);
    const context = {
      attempt: number,
      timeoutMs: plan.grantMs + plan.graceMs,
      get signal(): AbortSignal {
        return sending.signal;
      },
    };
    sending.onAbort = scope.abort.bind(scope);
    const { fn } = this;
    return new Promise((resolve, reject) => scope.run(() => fn(context), resolve, reject));
  }

  receive(settled: Settled<Result>): Failure | undefined {
    return settled.kind === 'error' ? unanswered(settled.error) : undefined;
  }
}

/** What an attempt runs in, so that the calls and queries inside it end with it. */
class AttemptScope extends Step {
  private readonly grantEndsAt: number;

  /**
   * @param limitMs What the user's own limits leave it. The ambient deadline is inherited, grace and all.
   * @param grantMs What it is told that it has, with the margin kept back.
   */
  constructor(limitMs: number, grantMs: number) {
    super({ kind: 'attempt', ms: limitMs });
    this.grantEndsAt = now() + grantMs;
  }

  override endsAt(): number {
    return this.isInert() ? Infinity : Math.min(super.endsAt(), this.grantEndsAt);
  }

  abort(reason: unknown): void {
    // A signal may bring a deadline error of the user's making, which is not shielded.
    const usableAsIs = isDeadlineExceeded(reason) && (!this.request || provenanceOf(reason));
    if (usableAsIs) return this.cancel(reason as Error);
    if (this.stopped) return;
    const givenUp = new DeadlineExceededError('The attempt was given up', { cause: reason });
    this.cancel(asOwnFault(givenUp, this.request));
  }
}
