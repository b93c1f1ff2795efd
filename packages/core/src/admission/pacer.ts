// How fast to start requests whose CPU work follows their I/O. Pure: it knows only what it is told.
//
// All that can be seen of a request's work is the gap between its end and the last, less any
// idleness. The average gap is what a request costs, and one start per cost fills the loop.

/** The cost is an average over about this many requests. */
const MEMORY = 48;

/** A gap counts for at most this much over the cost, since it may be a pause of the process. */
const MAX_SURPRISE_MS = 100;

/**
 * One long gap may be a job that shares the process, which pacing would not shorten. So a wait is
 * the work of several requests only if its gaps add up to three times what one may count for.
 */
const ONE_GAP_MS = 10;
const SEVERAL_GAPS_MS = 3 * ONE_GAP_MS;

/** If this many came in for each that ended, it was not by chance. */
const GROWTH = 1.5;

/** A request is slow once it has run for this share of its time on a loop that never idled. */
const SLOW_SHARE = 0.4;

/**
 * The pace, as a multiple of capacity. Above 1, a cost that is too high corrects itself. It falls
 * with the square of that share, and so passes 1 well before requests are slow.
 */
const MAX_PACE = 1.05;
const MIN_PACE = 0.5;

/**
 * Braking leaves the loop time to clear its backlog. If it has been left this much and has still not
 * idled, it is busy with other work, and slowing down only makes each request seem to cost more.
 */
const FUTILE_MS = 600;

/**
 * A job that blocks the loop makes requests seem to cost more the fewer are started, and pacing would
 * end in starting none. It shows as long gaps among short ones. Pacing ends if they fill half of this.
 */
const JOB_WINDOW_MS = 1500;
const LONG_GAP_MS = 40;

/** Starts that were missed are made up for, but only this much: they will come back together. */
const CATCH_UP_MS = 25;

/** Limits a rate and not a number in flight, so that streams and long polls hold nothing. */
export class Pacer {
  pacing = false;
  private pace = MAX_PACE;
  private nextStartAt = 0;
  private workMs = 0;
  private ended = 0;
  /** The time that braking has left the loop since it last idled. */
  private sparedMs = 0;
  private gapFrom = 0;
  private gapMs = 0;
  private window = { from: 0, longMs: 0, sawShort: false };
  /** What has been seen since the last slice. */
  private resumedMs = 0;
  private resumed = 0;
  private sawSlow = false;

  /** How long until the next request may start. */
  waitMs(time: number): number {
    return this.pacing ? Math.max(this.nextStartAt - time, 0) : 0;
  }

  onStarted(time: number): void {
    if (!this.pacing) return;
    const intervalMs = this.costMs / this.pace;
    this.nextStartAt = Math.max(this.nextStartAt, time - CATCH_UP_MS) + intervalMs;
    this.sparedMs = Math.max(this.sparedMs + intervalMs - this.costMs, 0);
  }

  onEnded(time: number): void {
    this.gapMs = Math.min(time - this.gapFrom, this.costMs + MAX_SURPRISE_MS);
    this.gapFrom = time;
    this.workMs += this.gapMs - this.workMs / MEMORY;
    this.ended += 1 - this.ended / MEMORY;
  }

  /** The last to end was in time. Late ones end in clumps, whatever holds the loop. */
  onServed(): void {
    if (this.gapMs > LONG_GAP_MS) this.window.longMs += this.gapMs;
    else this.window.sawShort = true;
  }

  /** The last to end did so after I/O, having run for `share` of its time on a busy loop. */
  onResumed(share: number): void {
    this.pace = Math.max(MAX_PACE - share ** 2, MIN_PACE);
    this.resumedMs += Math.min(this.gapMs, ONE_GAP_MS);
    this.resumed++;
    this.sawSlow ||= share > SLOW_SHARE;
  }

  onSlice(time: number, waiting: number): void {
    const { resumedMs } = this;
    if (this.isBesideJob(time) || this.sparedMs > FUTILE_MS) {
      this.pacing = false;
    } else if (this.pacing) {
      this.pacing = waiting > 0 || time - this.nextStartAt <= CATCH_UP_MS;
    } else {
      const growing = resumedMs > SEVERAL_GAPS_MS && waiting > GROWTH * this.resumed;
      this.pacing = growing || this.sawSlow;
      this.nextStartAt = time;
    }
    this.resumedMs = this.resumed = 0;
    this.sawSlow = false;
  }

  onIdle(until: number, idleMs: number): void {
    this.sparedMs = 0;
    this.gapFrom = this.pacing ? this.gapFrom + idleMs : until;
    // What requests cost before the trouble says little: a change in them may be its cause.
    if (!this.pacing) this.workMs = this.ended = 0;
  }

  private isBesideJob(time: number): boolean {
    const { from, longMs, sawShort } = this.window;
    if (this.pacing && time - from < JOB_WINDOW_MS) return false;
    this.window = { from: time, longMs: 0, sawShort: false };
    return this.pacing && sawShort && longMs > (time - from) / 2;
  }

  private get costMs(): number {
    return this.workMs / Math.max(this.ended, 1);
  }
}
