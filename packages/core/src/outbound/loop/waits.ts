import { Alarm } from '../../deadline/alarm';
import { now } from '../../deadline/clock';
import { clearInterval, setInterval } from '../../support/real-timers';
import { type Failure, publicPart } from '../rules/failure';
import { DEFAULT_LIMIT_MS } from '../rules/limits';
import type { Transport } from '../transport';
import type { CallTime } from './time';

/**
 * A test that has faked its timers, and whose callee answers 500, need not know that there is a
 * backoff to advance them through. So that also ends once the clock has stood still for this long.
 */
const STILL_CLOCK_MS = 250;

/** What a call waits for between its attempts. Each wait ends at once when the call has. */
export class Waits {
  private closed = false;
  private wake: (() => void) | undefined;

  constructor(
    private readonly transport: Transport<unknown>,
    private readonly time: CallTime,
  ) {}

  /** Waits out the backoff and `beforeRetry`, and says whether they were over in the call's time. */
  async forRetry(attempt: number, failure: Failure, backoffMs: number): Promise<boolean> {
    await this.backOff(backoffMs);
    const prepared = this.prepare(attempt, failure);
    if (!prepared) return true;
    const giveUpAt = now() + DEFAULT_LIMIT_MS;
    // Asked again when it is over, since the request may have earned a grace by then.
    const leftMs = (): number => Math.min(this.time.usableMs(now()), giveUpAt - now());
    while (!(await this.within(leftMs(), prepared))) if (this.closed || leftMs() < 1) return false;
    return true;
  }

  /** Runs `beforeRetry`, if there is one, for the attempt with this number. */
  prepare(attempt: number, failure?: Failure): Promise<void> | undefined {
    const { beforeRetry } = this.time.settings;
    if (!beforeRetry || this.closed) return undefined;
    const retry = { attempt, failure: failure && publicPart(failure) };
    return this.transport.editHeaders((headers) => beforeRetry({ ...retry, headers }));
  }

  /** Whether `event` comes within `ms`. */
  within(ms: number, event?: Promise<unknown>): Promise<boolean> {
    let alarm: Alarm;
    return new Promise<boolean>((resolve, reject) => {
      this.wake = (): void => resolve(false);
      alarm = new Alarm({ onAlarm: this.wake }, now() + ms);
      event?.then(() => resolve(true), reject);
      if (this.closed) this.wake();
    }).finally(() => alarm.cancel());
  }

  close(): void {
    this.closed = true;
    this.wake?.();
  }

  private async backOff(ms: number): Promise<void> {
    let seenAt = now();
    const wakeIfStill = (): void => {
      if (now() === seenAt) this.wake?.();
      seenAt = now();
    };
    // Whoever calls `retry()` has asked for its backoff, and its tests will advance the clock.
    const timer = this.transport.method && setInterval(wakeIfStill, STILL_CLOCK_MS);
    // Counted in the request's account of its time, beside the sends themselves.
    const spent = this.time.request?.spent;
    const origin = this.transport.origin();
    spent?.begin(origin);
    await this.within(ms);
    spent?.end(origin);
    clearInterval(timer);
  }
}
