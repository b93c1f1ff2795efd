interface Cancellable {
  cancel(reason: unknown): void;
}

/**
 * The calls that each signal governs. They share one listener, which goes with the last of them, so
 * a signal that outlives many calls neither grows nor sets off Node's listener warning.
 */
const links = new WeakMap<AbortSignal, Subscription>();

class Subscription {
  readonly calls = new Set<Cancellable>();

  constructor(private readonly signal: AbortSignal) {}

  readonly listener = (): void => {
    for (const call of this.calls) call.cancel(this.signal.reason);
  };
}

export function link(signal: AbortSignal, call: Cancellable): void {
  let shared = links.get(signal);
  if (!shared) links.set(signal, (shared = new Subscription(signal)));
  if (shared.calls.size === 0) signal.addEventListener('abort', shared.listener);
  shared.calls.add(call);
}

export function unlink(signal: AbortSignal, call: Cancellable): void {
  const shared = links.get(signal);
  if (shared?.calls.delete(call) && shared.calls.size === 0) {
    signal.removeEventListener('abort', shared.listener);
  }
}
