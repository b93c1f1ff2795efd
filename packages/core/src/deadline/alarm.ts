import { AsyncResource } from 'node:async_hooks';
import { MAX_TIMER_MS, now, timersAreFake } from './clock';
import { Heap } from './heap';

/** Whoever sets an alarm. It is called in no request's async context, and must not throw. */
export interface Sleeper {
  onAlarm(): void;
}

/** The `index` of an alarm that has left the heap and is about to ring. */
const DUE = -1;

/** A timer inherits the context that sets it, and ours serves every request, so it is set here. */
const neutralContext = new AsyncResource('timebound.timer');

/**
 * A moment at which to call a sleeper. All alarms share one Node timer over a heap, because Node
 * keeps a list per distinct duration and no two deadlines have the same.
 */
export class Alarm {
  index = DUE;
  private readonly schedule = currentSchedule();

  /** @param keepsAlive Whether the process stays up for it. */
  constructor(
    private sleeper: Sleeper | undefined,
    readonly at: number,
    readonly keepsAlive = true,
  ) {
    this.schedule.add(this);
  }

  cancel(): void {
    this.sleeper = undefined;
    if (this.index !== DUE) this.schedule.remove(this);
  }

  ring(): void {
    this.sleeper?.onAlarm();
  }
}

/** An alarm for `at`, or none if that moment never comes. */
export function alarmAt(sleeper: Sleeper, at: number, keepsAlive?: boolean): Alarm | undefined {
  return at === Infinity ? undefined : new Alarm(sleeper, at, keepsAlive);
}

/** The alarms of one implementation of timers. */
class Schedule {
  readonly setTimeout = setTimeout;
  private readonly clearTimeout = clearTimeout;
  /** A test can clear fake timers behind our back, so a fake one is never taken to be still set. */
  private readonly fake = timersAreFake();
  private readonly heap = new Heap<Alarm>();
  private timer: NodeJS.Timeout | undefined;
  private timerAt = Infinity;
  private keepingAlive = 0;

  add(alarm: Alarm): void {
    this.heap.add(alarm);
    if (alarm.keepsAlive && this.keepingAlive++ === 0) this.timer?.ref();
    if (alarm.at < this.timerAt) this.setTimer(alarm.at);
    else if (this.fake) this.setTimer(this.timerAt);
  }

  /** Leaves a real timer set, but unreferenced: waking for nothing is cheaper than resetting. */
  remove(alarm: Alarm): void {
    this.heap.remove(alarm);
    alarm.index = DUE;
    if (alarm.keepsAlive) this.keepingAlive--;
    if (this.fake && !this.heap.first) this.clearTimer();
    else if (this.keepingAlive === 0) this.timer?.unref();
  }

  private setTimer(at: number): void {
    this.clearTimer();
    const delayMs = Math.min(Math.max(Math.ceil(at - now()), 1), MAX_TIMER_MS);
    this.timer = neutralContext.runInAsyncScope(this.setTimeout, undefined, this.wake, delayMs);
    this.timerAt = at;
    if (this.keepingAlive === 0) this.timer.unref();
  }

  private clearTimer(): void {
    this.clearTimeout(this.timer);
    this.timer = undefined;
    this.timerAt = Infinity;
  }

  private readonly wake = (): void => {
    this.clearTimer();
    if (!this.heap.first) return;
    const time = now();
    const due: Alarm[] = [];
    for (let next = this.heap.first; next && next.at <= time; next = this.heap.first) {
      this.remove(next);
      due.push(next);
    }
    if (this.heap.first) this.setTimer(this.heap.first.at);

    // On a late loop, alarms meant to be apart come due together. Promises must still settle
    // between them, or a request's 504 would overtake the fallback for its expired call.
    const sameMoment = (due[0]?.at ?? time) + 1;
    for (const alarm of due) {
      if (alarm.at < sameMoment) alarm.ring();
      else setImmediate(() => alarm.ring());
    }
  };
}

let schedule = new Schedule();

/** Fake timers bring their own clock, so their alarms cannot share a heap with the real ones. */
function currentSchedule(): Schedule {
  if (schedule.setTimeout !== setTimeout) schedule = new Schedule();
  return schedule;
}
