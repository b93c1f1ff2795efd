// A server knows only its connections, and a handler may outlive its own: after a 504 or a hang-up.
// A service that exits, or ends its pool, once `close()` is done would tear that handler's write. So
// the server's 'close' event, and with it the callback, is held back.

import type { EventEmitter } from 'node:events';
import { scheduler } from 'node:timers/promises';
import { sharedKey } from '../support/process-wide';
import { alarmAt } from './alarm';

/** Fake timers must not keep a server from closing, even if a test sets them up before we load. */
const sleep = scheduler.wait.bind(scheduler);

/**
 * The last connection is counted out a turn before its request hears that it has closed. And Express
 * spends a turn on each router that an error leaves on its way to the error handlers.
 */
const SETTLING_TURNS = 6;

/** A stopped handler may turn out to have written at any moment, and no event says so. */
const POLL_MS = 10;

const CLOSING = sharedKey('closing');

type Server = EventEmitter & Partial<Record<symbol, Closing>>;

export function closingOf(server: EventEmitter): Closing {
  return ((server as Server)[CLOSING] ??= new Closing(server));
}

export interface Outliver {
  /** Whether it may be in the middle of a write. */
  mayBeWriting(): boolean;
}

/** What the closing of one server waits for. */
export class Closing {
  /** Whether it also waits for handlers whose work is stopped, and that have yet to notice. */
  waitsForAll = false;
  /** The handlers that have lost their connection. Each takes itself out when its time is over. */
  readonly outliving = new Set<Outliver>();

  constructor(server: EventEmitter) {
    const emit = server.emit as (...args: unknown[]) => boolean;
    server.emit = (...args: unknown[]): boolean => {
      if (args[0] !== 'close') return emit.apply(server, args);
      void this.done().then(() => emit.call(server, 'close'));
      return true;
    };
  }

  /** Waits for `work` too, but not past `until`. */
  waitFor(work: Promise<unknown>, until: number): void {
    const handler = { mayBeWriting: (): boolean => true };
    const onAlarm = (): void => {
      alarm?.cancel();
      this.outliving.delete(handler);
    };
    const alarm = alarmAt({ onAlarm }, until, false);
    this.outliving.add(handler);
    void work.then(onAlarm, onAlarm);
  }

  private async done(): Promise<void> {
    do {
      while (this.isWaiting()) await sleep(POLL_MS);
      for (let turn = 0; turn < SETTLING_TURNS; turn++) await scheduler.yield();
    } while (this.isWaiting());
  }

  private isWaiting(): boolean {
    for (const handler of this.outliving) {
      if (this.waitsForAll || handler.mayBeWriting()) return true;
    }
    return false;
  }
}
