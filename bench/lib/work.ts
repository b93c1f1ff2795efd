// A request's URL says what work it is: `/io/20/cpu/5` waits 20 ms and then computes for 5, and
// `/orders?/use/50` uses the service's dependency for 50 ms. `/use/50x30` does that 30 times at once.

export interface Step {
  readonly kind: 'io' | 'cpu' | 'use';
  readonly ms: number;
  readonly times: number;
}

export function stepsOf(url: string): Step[] {
  return Array.from(
    url.matchAll(/\/(io|cpu|use)\/([\d.]+)(?:x(\d+))?/g),
    ([, kind, ms, times]) => ({
      kind: kind as Step['kind'],
      ms: Number(ms),
      times: Number(times ?? 1),
    }),
  );
}
