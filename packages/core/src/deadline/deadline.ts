/**
 * The moment by which some work must end. It reads a monotonic clock at every check, so it is right
 * even when a busy event loop makes timers late. Once expired, it stays expired.
 *
 * Get one from `currentDeadline()`, `withDeadline()`, `req.deadline` or `ctx.deadline`.
 */
export abstract class Deadline {
  /**
   * The time left; never negative. It is `Infinity` when nothing limits the work: the response has
   * begun, the work has finished, or the deadline is not enforced.
   */
  abstract remainingMs(): number;

  /** Whether to stop: the time has run out, or the caller has left. */
  abstract get expired(): boolean;

  /**
   * Aborts with a `DeadlineExceededError` or a `CallerGoneError`, and never on success. Pass it to
   * anything that takes a signal.
   */
  abstract get signal(): AbortSignal;

  /** Throws the signal's reason if the deadline has {@link expired}. */
  abstract throwIfExpired(): void;
}
