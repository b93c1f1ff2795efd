type Listener = (reason: unknown) => void;

/**
 * All of `AbortSignal` that axios's http adapter uses: one listener, which takes the error to fail
 * with. A real signal and its listener would cost more than the rest of the call loop together.
 */
export class LightSignal {
  aborted = false;
  private listener: Listener | undefined;

  addEventListener(_type: 'abort', listener: Listener): void {
    this.listener = listener;
  }

  removeEventListener(): void {
    this.listener = undefined;
  }

  readonly abort: Listener = (reason) => {
    this.aborted = true;
    // Older versions throw from a socket's listener on other errors. Given none, they make their own.
    this.listener?.((reason as { isAxiosError?: true } | undefined)?.isAxiosError && reason);
  };
}
