import type { Watcher } from '../../deadline/scope';
import type { Exchange } from '../exchange';

/**
 * The period in which the client has had the timeout response, and the handler's own response is still
 * open. It ends when the handler ends that response, or when the request's work is cancelled.
 */
export class Detachment implements Watcher {
  #isActive = true;

  /** @param endResponse Called if the work is cancelled before the handler has ended its response. */
  constructor(
    private readonly request: Exchange,
    private readonly endResponse: () => void,
  ) {
    const { scope, res, closing } = request;
    scope.watch(this);
    if (scope.disconnectedAt !== undefined) return;
    // Error handlers and outer middleware may still be running after the handler has failed.
    closing?.waitFor(new Promise((resolve) => res.once('close', resolve)), scope.graceEndsAt());
  }

  get isActive(): boolean {
    return this.#isActive;
  }

  onStop(): void {
    if (!this.#isActive) return;
    this.end();
    if (!this.request.res.writableEnded) this.request.within(this.endResponse);
  }

  end(): void {
    this.#isActive = false;
    this.request.scope.unwatch(this);
  }
}
