// How much of a turn of the loop goes to starting requests. Pure: it knows only what it is told.

/** Short beside a deadline. A shorter slice spends more CPU on extra turns of the loop. */
const SLICE_MS = 20;

/**
 * Beside a job that yields between its chunks, a slice lasts for several of those. Without us, all
 * that had arrived would be served first, so a healthy service gets nearly that.
 */
const HEALTHY_CHUNKS = 9;
const OVERLOADED_CHUNKS = 4;

/**
 * No socket is read and no timer rings during a slice. So only a healthy one may outlast this, and
 * only if it leaves the requests that it starts half of their time.
 */
const LONG_SLICE_MS = 100;
const MAX_SLICE_MS = 500;

/** A connection is accepted in one turn and read in the next, so two without one mean no more. */
const QUIET_TURNS = 2;

/** Connections that never stop coming put a slice off for no longer than this. */
const MAX_ACCEPTING_MS = 40;

export class Slicer {
  /** When the present wait for a slice began. */
  waitingSince = 0;
  private quietTurns = QUIET_TURNS;
  /** The end of the first turn of this wait. */
  private dueAt: number | undefined;
  private lookedAt = 0;
  /** The longest that the loop has run, during this wait, with no request arriving or ending. */
  private chunkMs = 0;

  /** Whether more connections may be waiting in the kernel. */
  get accepting(): boolean {
    return this.quietTurns < QUIET_TURNS;
  }

  beginWait(time: number): void {
    this.waitingSince = this.lookedAt = time;
    this.dueAt = undefined;
    this.chunkMs = 0;
  }

  /** A request has arrived or ended. */
  onActivity(time: number): void {
    this.chunkMs = Math.max(this.chunkMs, time - this.lookedAt);
    this.lookedAt = time;
  }

  onNewConnection(): void {
    // The present turn is not a quiet one, and is about to be counted.
    this.quietTurns = -1;
  }

  /**
   * @param leftMs The time that the next request to start has left.
   * @returns The length of this turn's slice; 0 if it is to have none.
   */
  onTurn(time: number, overloaded: boolean, leftMs: number): number {
    this.onActivity(time);
    this.quietTurns++;
    const putOffMs = time - (this.dueAt ??= time);
    if (this.accepting && putOffMs < MAX_ACCEPTING_MS) return 0;
    const chunks = overloaded ? OVERLOADED_CHUNKS : HEALTHY_CHUNKS;
    const maxMs = Math.max(overloaded ? 0 : Math.min(leftMs / 2, MAX_SLICE_MS), LONG_SLICE_MS);
    // Not the whole wait: much of it may be the later steps of what the last slice started.
    const fairMs = Math.max(putOffMs, this.chunkMs * chunks);
    return Math.min(Math.max(fairMs, SLICE_MS), maxMs);
  }
}
