// Handlers clean up when the request or the response closes. But the response has closed with our
// reply, perhaps before they came to listen, and a request whose body we keep for them never closes.
// So they are given the events that they would have had.

import type { EventEmitter } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Watcher } from '../../deadline/scope';
import type { LateHandler } from './seal';

export class LateEvents implements Watcher {
  private closed = false;
  /** Whether 'close' listeners are waiting for the end of a write. */
  private isCloseDeferred = false;

  constructor(
    private readonly req: IncomingMessage,
    private readonly res: ServerResponse,
    private readonly handler: LateHandler,
  ) {
    // Whoever listens by then, such as the access log, has had its event.
    res.once('close', () => {
      this.closed = true;
      res.removeAllListeners('finish').removeAllListeners('close');
    });
  }

  /** The handler has ended its reply. */
  finish(): void {
    process.nextTick(() => {
      if (this.closed) callListeners(this.res, 'finish');
      if (this.isUnread()) this.req.resume();
      this.onStop();
    });
  }

  /** The handler has ended, or its work is stopped. Listeners that are added later are called too. */
  close(): void {
    for (const emitter of this.emitters) {
      emitter.on('newListener', (event) => event === 'close' && this.scheduleClose(emitter));
      this.scheduleClose(emitter);
    }
  }

  onStop(): void {
    if (this.isCloseDeferred) this.emitters.forEach((emitter) => this.scheduleClose(emitter));
  }

  private get emitters(): EventEmitter[] {
    return [this.res, this.req];
  }

  private scheduleClose(emitter: EventEmitter): void {
    setImmediate(() => {
      this.isCloseDeferred = this.handler.isWriting();
      if (this.isCloseDeferred) this.handler.watch(this);
      else if (emitter === this.res ? this.closed : this.isUnread())
        callListeners(emitter, 'close');
    });
  }

  /** Any other request closes by itself. */
  private isUnread(): boolean {
    const { req } = this;
    if (req.httpVersionMajor >= 2 || !req.readable || req.readableFlowing) return false;
    return req.listenerCount('data') + req.listenerCount('readable') === 0;
  }
}

/** Each is called once, even if Node should emit the event after all. */
function callListeners(emitter: EventEmitter, event: string): void {
  const listeners = emitter.rawListeners(event) as (() => void)[];
  emitter.removeAllListeners(event);
  for (const listener of listeners) listener.call(emitter);
}
