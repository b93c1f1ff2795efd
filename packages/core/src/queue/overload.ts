// When a line sheds. It begins with proof, and ends when the backlog does.
//
// 1. The proof is that 30% of recent requests ran out of time. The queue's own refusals are not
//    counted, or shedding would be its own reason to go on.
// 2. The loss that begins it must be of the present backlog. An earlier burst says nothing of this one.
// 3. Just above capacity a backlog comes and goes, and each new proof would waste slots. So for a
//    while it is enough that a backlog has grown steadily for half a limit. A burst does not do that.

/** How many outcomes the share remembers. Nine losses in a row are proof; a few never are. */
const MEMORY = 24;

/** Clear of what hang-ups and bad luck cost a healthy service. */
const PROVEN_ABOVE = 0.3;

/** The least time for which a loss is remembered, so that a pause in the traffic is no recovery. */
const MIN_MEMORY_MS = 1000;

/** For how many limits growth is enough. A backlog that takes longer to return wastes little. */
const RELAPSE_LIMITS = 20;

export class Overload {
  shedding = false;
  private share = 0;
  private forgetAt = -Infinity;
  private backlogSince = Infinity;
  private relapseUntil = -Infinity;

  /** Whether it sheds, or has just lost enough that it would with a backlog. */
  isProven(time: number): boolean {
    return this.shedding || (this.share > PROVEN_ABOVE && time < this.forgetAt);
  }

  onJoined(time: number): void {
    this.backlogSince = Math.min(this.backlogSince, time);
  }

  onBacklogGrown(time: number): void {
    this.shedding ||= time < this.relapseUntil;
  }

  onBacklogEnded(): void {
    this.backlogSince = Infinity;
    this.shedding = false;
  }

  onServed(): void {
    this.share -= this.share / MEMORY;
  }

  onRefused(limitMs: number, time: number): void {
    this.relapseUntil = time + RELAPSE_LIMITS * limitMs;
  }

  onLost(joinedAt: number, time: number): void {
    if (time >= this.forgetAt) this.share = 0;
    this.share += (1 - this.share) / MEMORY;
    // The next loss may take as long to show.
    this.forgetAt = Math.max(this.forgetAt, time + Math.max(2 * (time - joinedAt), MIN_MEMORY_MS));
    this.shedding ||= this.share > PROVEN_ABOVE && joinedAt >= this.backlogSince;
  }

  /** Overload is known in some other way. */
  onProof(time: number): void {
    this.onLost(time, time);
    this.share = 1;
    this.shedding = this.backlogSince < Infinity;
  }
}
