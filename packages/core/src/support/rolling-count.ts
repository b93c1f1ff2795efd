/** Buckets to a window. More would be more exact, and take more memory. */
const BUCKETS = 20;

interface Bucket {
  readonly firstAt: number;
  lastAt: number;
  count: number;
}

/**
 * Counts events over a rolling window, with no timer and in bounded memory. Events close in time
 * share a bucket and leave the window together, so the count errs, and `bias` says which way.
 */
export class RollingCount {
  private buckets: Bucket[] = [];
  private total = 0;

  constructor(
    private readonly windowMs: number,
    private readonly bias: 'low' | 'high',
  ) {}

  add(time: number): void {
    this.total = this.count(time) + 1;
    const bucket = this.buckets.at(-1);
    if (bucket && time - bucket.firstAt < this.windowMs / BUCKETS) {
      bucket.lastAt = time;
      bucket.count++;
    } else {
      this.buckets = [...this.buckets, { firstAt: time, lastAt: time, count: 1 }];
    }
  }

  count(time: number): number {
    for (let oldest = this.buckets[0]; oldest; oldest = this.buckets[0]) {
      const ageMs = time - (this.bias === 'low' ? oldest.firstAt : oldest.lastAt);
      // A negative age means that fake timers have swapped the clock.
      if (ageMs >= 0 && ageMs < this.windowMs) break;
      this.total -= oldest.count;
      this.buckets.shift();
    }
    return this.total;
  }
}
