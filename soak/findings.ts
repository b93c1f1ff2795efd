/** What the run asserts. */
export const CHECKS = {
  crash: 'no crash',
  reply: 'at most one reply per request',
  answer: 'no reply lost',
  deadline: "never another request's deadline",
  post: 'no POST run twice',
  torn: 'no write under way torn',
  pair: 'no pair of writes torn by a deadline',
  shutdown: 'no pair of writes torn by a shutdown',
  shared: 'no shared work failed by another request',
  budget: 'retries within budget',
  timers: 'no timers left',
  sockets: 'no sockets left',
  listeners: 'no listeners left',
  heap: 'a flat heap',
  chaos: 'every kind of chaos happened',
  time: 'finished in time',
};

export type Check = keyof typeof CHECKS;

const EXAMPLES_KEPT = 3;

/** What one process saw. Plain data of bounded size: it crosses processes and weighs on no heap. */
export interface Findings {
  readonly seen: Record<string, number>;
  readonly faults: Partial<Record<Check, { count: number; examples: string[] }>>;
}

export function noFindings(): Findings {
  return { seen: {}, faults: {} };
}

export function saw({ seen }: Findings, what: string): void {
  seen[what] = (seen[what] ?? 0) + 1;
}

export function fault({ faults }: Findings, check: Check, example: string): void {
  const found = (faults[check] ??= { count: 0, examples: [] });
  if (found.count++ < EXAMPLES_KEPT) found.examples.push(example);
}
