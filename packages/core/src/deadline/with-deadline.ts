import { checkOptions, checkValue, FUNCTION, type Rule, SIGNAL } from '../support/options';
import { link, unlink } from '../support/user-signal';
import { currentScope } from './context';
import { DeadlineExceededError, type Limit } from './errors';
import { afterOneTurn } from './one-turn';
import { passOn, provenanceOf, shield } from './shield';
import { Step, type Work } from './step';
import { Task } from './task';

/** Options of {@link withDeadline}. */
export interface WithDeadlineOptions {
  /**
   * Ends the work early, as expiry does. The promise then rejects with the signal's reason.
   * @default none
   */
  signal?: AbortSignal;
}

/** Zero and below are times that have run out, as `endsAt - Date.now()` may give. */
const TIME_LEFT: Rule = {
  expected: 'a number of milliseconds',
  accepts: (value) => typeof value === 'number' && !Number.isNaN(value),
};

const OWNER = 'withDeadline()';

/**
 * Runs `fn` under a deadline `ms` from now: for a job, a consumer, or one step of a request. It can
 * only shorten the ambient deadline. At expiry the promise rejects with a `DeadlineExceededError`,
 * whether or not `fn` heeds the signal; with no time left, `fn` is not called.
 *
 * @example
 * const hits = await withDeadline(200, ({ signal }) => index.search(query, { signal }));
 */
export function withDeadline<Result>(
  ms: number,
  fn: Work<Result>,
  options?: WithDeadlineOptions,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    checkValue(OWNER, 'ms', ms, TIME_LEFT);
    checkValue(OWNER, 'fn', fn, FUNCTION);
    const signal = options && checkOptions(OWNER, options, { signal: SIGNAL }).signal;
    signal?.throwIfAborted();
    new StepTask({ kind: 'step', ms: Math.max(ms, 0) }, fn, signal, resolve, reject).begin();
  });
}

/**
 * One call of `withDeadline`. A signal is how a caller on another protocol, such as gRPC, leaves, and
 * that caller must not end the process through work that `fn` did not await. So the errors within
 * such a step are shielded. The one that its promise rejects with is not: a script fails by it.
 */
class StepTask<Result> extends Task {
  private step: Step | undefined;

  constructor(
    private readonly limit: Limit,
    private readonly fn: Work<Result>,
    private readonly signal: AbortSignal | undefined,
    private readonly resolve: (result: Result) => void,
    private readonly reject: (reason: unknown) => void,
  ) {
    super(currentScope());
    if (signal) link(signal, this);
  }

  get service(): string {
    return 'withDeadline';
  }

  /** Its signal has aborted. */
  cancel(reason: unknown): void {
    const { request } = this;
    const isObject = typeof reason === 'object' && reason !== null;
    const within = request && isObject ? (reason as Error) : standInFor(reason);
    this.giveUp(reason as Error);
    this.step?.cancel(shield(within, { request, ownLimit: true }));
  }

  override onStop(reason: Error): void {
    this.giveUp(reason);
  }

  override end(): boolean {
    if (this.signal) unlink(this.signal, this);
    return super.end();
  }

  protected override get spentAs(): undefined {
    return undefined;
  }

  protected override get hasEvents(): boolean {
    return false;
  }

  protected onBegin(): void {
    // Its step hears of a stop from now on. The promise must not reject for work that goes on.
    this.obey(undefined);
    const step = (this.step = new Step(this.limit, this.signal !== undefined));
    if (this.limit.ms === 0) return this.onFailure(step, step.outOfTime());
    step.run(
      this.fn,
      (result) => this.end() && this.resolve(result),
      (error) => this.onFailure(step, error),
    );
  }

  protected onGivenUp(error: Error): void {
    this.reject(error);
  }

  private onFailure(step: Step, error: unknown): void {
    if (!this.end()) return;
    const provenance = step.beginsShield ? provenanceOf(error) : undefined;
    if (!provenance || provenance.request) return this.reject(error);
    // It was stopped, and what `fn` goes on to do will fail with that same error.
    if (!step.isInert()) return this.reject(new DeadlineExceededError(step.limit));
    // `fn` has passed on the error of some work, and anything else that awaited it must fail first.
    afterOneTurn(() => this.reject(passOn(error as Error)));
  }
}

/** What the work within a step is stopped with, so that the signal's own reason stays as it is. */
function standInFor(reason: unknown): Error {
  if (typeof reason !== 'object' || reason === null) {
    return new DeadlineExceededError('The work was cancelled by its signal', { cause: reason });
  }
  const { name, message, code } = reason as NodeJS.ErrnoException;
  return Object.assign(new Error(message, { cause: reason }), { name, code });
}
