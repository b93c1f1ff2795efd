import { now } from '../deadline/clock';
import { checkOptions, integerFrom, type Rules } from '../support/options';
import { processWide } from '../support/process-wide';
import { RecentMap } from '../support/recent-map';
import { RollingCount } from '../support/rolling-count';

/** Options of {@link RetryBudget}. */
export interface RetryBudgetOptions {
  /**
   * The largest share of a service's requests that may be retries, from 0 to 1.
   * @default 0.1
   */
  ratio?: number;
  /**
   * The rolling window over which that share is taken.
   * @default 10_000
   */
  windowMs?: number;
  /**
   * Retries allowed per window however few calls there were. A floor, not an addition.
   * @default 3
   */
  minRetries?: number;
}

/** One service's use of a {@link RetryBudget}, over the current window. */
export interface BudgetUse {
  /** The name that its calls were recorded under. */
  readonly service: string;
  /** First attempts. */
  readonly calls: number;
  /** Retries and hedges. */
  readonly retries: number;
  /** How many retries those calls have earned in all. */
  readonly allowance: number;
}

const RULES: Rules<RetryBudgetOptions> = {
  ratio: {
    expected: 'a number from 0 to 1',
    accepts: (value) => typeof value === 'number' && value >= 0 && value <= 1,
  },
  windowMs: {
    expected: 'a finite number of milliseconds above 0',
    accepts: (value) => Number.isFinite(value) && (value as number) > 0,
  },
  minRetries: integerFrom(0),
};

/** The most recently called services that are sure to be remembered; at most twice as many are. */
const SERVICES_KEPT = 2500;

const SECOND_MS = 1000;

/** Makes up for binary fractions: 0.29 * 100 is just under 29. */
const ROUNDING = 1e-9;

/** Calls and retries over a window, each counted with its error on the side of fewer retries. */
class Traffic {
  readonly calls: RollingCount;
  readonly retries: RollingCount;

  constructor(windowMs: number) {
    this.calls = new RollingCount(windowMs, 'low');
    this.retries = new RollingCount(windowMs, 'high');
  }

  /** What would have been sent with one more retry. */
  sentWithRetry(time: number): number {
    return this.calls.count(time) + this.retries.count(time) + 1;
  }
}

/**
 * Keeps retries to a share of the requests sent to each service, so that they cannot turn a slow
 * service into a dead one. With F first attempts and R retries in the window, a retry is allowed if
 * `R + 1 <= max(minRetries, ratio * (F + R + 1))`, and saved credit is paced over the window.
 *
 * All clients in a process share one budget unless they are given another.
 */
export class RetryBudget {
  private readonly ratio: number;
  private readonly windowMs: number;
  private readonly minRetries: number;
  private readonly services = new RecentMap<string, { window: Traffic; second: Traffic }>(
    SERVICES_KEPT,
    () => ({ window: new Traffic(this.windowMs), second: new Traffic(SECOND_MS) }),
  );

  constructor(options?: RetryBudgetOptions) {
    const given = checkOptions('RetryBudget', options, RULES);
    this.ratio = given.ratio ?? 0.1;
    this.windowMs = given.windowMs ?? 10_000;
    this.minRetries = given.minRetries ?? 3;
  }

  /** Counts a first attempt, which earns credit for `service`. */
  recordCall(service: string): void {
    const { window, second } = this.services.obtain(service);
    const time = now();
    window.calls.add(time);
    second.calls.add(time);
  }

  /** Spends one retry for `service` if there is credit for it. A refusal costs nothing. */
  tryRetry(service: string): boolean {
    const { window, second } = this.services.obtain(service);
    const time = now();
    const inWindow = this.allowed(window.sentWithRetry(time));
    const inSecond = Math.max(
      this.allowed(second.sentWithRetry(time)),
      (inWindow * SECOND_MS) / this.windowMs,
    );
    if (window.retries.count(time) + 1 > inWindow) return false;
    if (second.retries.count(time) + 1 > inSecond) return false;
    window.retries.add(time);
    second.retries.add(time);
    return true;
  }

  /** The services that were called in the current window. */
  snapshot(): BudgetUse[] {
    const time = now();
    return this.services.entries().flatMap(([service, { window }]) => {
      const calls = window.calls.count(time);
      const retries = window.retries.count(time);
      return calls + retries > 0 ? { service, calls, retries, allowance: this.earned(calls) } : [];
    });
  }

  private allowed(sent: number): number {
    return Math.max(this.minRetries, this.ratio * sent + ROUNDING);
  }

  /** The formula, solved for R. */
  private earned(calls: number): number {
    if (this.ratio === 1) return Infinity;
    return Math.max(
      this.minRetries,
      Math.floor((this.ratio * calls) / (1 - this.ratio) + ROUNDING),
    );
  }
}

export const defaultBudget = processWide('budget', () => new RetryBudget());
