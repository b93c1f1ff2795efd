// Node lists only the timers that keep the process alive, and a leaked one need not. So timers are
// noted as they are set. Import this before anything that keeps a reference to `setTimeout`.

const SWEEP_EVERY = 1000;
const timers = new Set<NodeJS.Timeout>();
let made = 0;

for (const name of ['setTimeout', 'setInterval'] as const) {
  const noting = new Proxy(globalThis[name], {
    apply(set, self, args): NodeJS.Timeout {
      if (++made % SWEEP_EVERY === 0) sweep();
      const timer = Reflect.apply(set, self, args) as NodeJS.Timeout;
      timers.add(timer);
      return timer;
    },
  });
  Reflect.set(globalThis, name, noting);
}

/** All deadlines share one timer, which stays set but unreferenced when the last is cancelled. */
export function pendingTimers(): number {
  sweep();
  const shared = [...timers].some((timer) => !timer.hasRef()) ? 1 : 0;
  return timers.size - shared;
}

/** Forgets the timers that have fired or been cleared. */
function sweep(): void {
  for (const timer of timers) if (Reflect.get(timer, '_destroyed')) timers.delete(timer);
}
