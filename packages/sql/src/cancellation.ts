import type { Cancel, CancelFate, Link } from './link';

/**
 * The wait before the second request: long enough for a busy server that heeded the first to say so.
 * It doubles, so there are four requests at most in the second that a statement is given to end.
 */
const REPEAT_MS = 100;

/**
 * Cancels a connection's running statement, again and again until it is ended: the server drops a
 * request that arrives before the statement does.
 */
export class Cancellation {
  private request: Cancel | undefined;
  private repeatTimer: NodeJS.Timeout | undefined;
  private ended = false;
  private reached = false;
  private unconfirmed = 0;

  /** @param onQuiet Called when a request that outlived {@link end} has finished. */
  constructor(
    private readonly link: Link,
    private readonly onQuiet: () => void,
  ) {
    this.send(REPEAT_MS);
  }

  /** Whether a request is on its way, which would hit whatever the connection ran next. */
  get inFlight(): boolean {
    return this.request !== undefined;
  }

  /** Whether the server may have acted on a request. */
  get mayHaveHit(): boolean {
    return this.reached || this.request?.sent === true;
  }

  /** Whether a finished request might still arrive, as when a proxy closes its socket early. */
  get mayStillHit(): boolean {
    return this.unconfirmed > 0;
  }

  /** The statement's answer shows that a request has hit it, so that one is spent. */
  confirm(): void {
    this.unconfirmed--;
  }

  /** Begins no more requests. */
  end(): void {
    this.ended = true;
    clearTimeout(this.repeatTimer);
  }

  /** Takes back a request that has not left yet. */
  withdraw(): void {
    const { request } = this;
    if (!request || request.sent) return;
    this.request = undefined;
    request.withdraw();
  }

  private send(repeatMs: number): void {
    const onDone = (fate: CancelFate): void => {
      this.reached ||= fate !== 'failed';
      if (fate === 'unconfirmed') this.unconfirmed++;
      this.request = undefined;
      if (this.ended) this.onQuiet();
      else this.repeatTimer = setTimeout(() => this.send(2 * repeatMs), repeatMs);
    };
    try {
      this.request = this.link.cancel(onDone);
    } catch {
      // A pool's `stream` factory is the user's code, and we are called from a timer.
      onDone('failed');
    }
  }
}
