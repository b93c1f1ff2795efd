import { cpus } from 'node:os';

export function quantile(values: readonly number[], q: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const rank = q * (sorted.length - 1);
  const [below = NaN, above = below] = sorted.slice(Math.floor(rank));
  return below + (above - below) * (rank % 1);
}

export function median(values: readonly number[]): number {
  return quantile(values, 0.5);
}

/** Numbers from 0 to 1 that depend only on `seed` (a Lehmer generator). */
export function seeded(seed: number): () => number {
  const modulus = 2 ** 31 - 1;
  let state = (seed * 2_654_435_761) % modulus || 1;
  return () => (state = (state * 48_271) % modulus) / modulus;
}

/** The time that all cores have accounted for. What a hypervisor takes from them is missing. */
function accountedMs(): number {
  return cpus().reduce((sum, { times: t }) => sum + t.user + t.nice + t.sys + t.idle + t.irq, 0);
}

/**
 * Measures again, up to three times in all, while over 5% of the machine's time goes missing, and
 * keeps the run that lost least. The result itself plays no part in the choice.
 */
export async function undisturbed<Result>(measure: () => Promise<Result>): Promise<Result> {
  let best: { result: Result; missing: number } | undefined;
  for (let tries = 0; !best || (best.missing > 0.05 && tries < 3); tries++) {
    const [startedAt, before] = [performance.now(), accountedMs()];
    const result = await measure();
    const missing = 1 - (accountedMs() - before) / cpus().length / (performance.now() - startedAt);
    if (!best || missing < best.missing) best = { result, missing };
  }
  return best.result;
}

/** Runs every subject once per round, so that noise hits all alike, and gives each one's medians. */
export async function interleaved<Subject extends string, Field extends string>(
  subjects: readonly Subject[],
  rounds: number | ((subject: Subject) => number),
  measure: (subject: Subject, round: number) => Promise<Record<Field, number>>,
): Promise<Record<Subject, Record<Field, number>>> {
  const samples = new Map(subjects.map((subject) => [subject, [] as Record<Field, number>[]]));
  const roundsOf = typeof rounds === 'number' ? (): number => rounds : rounds;
  for (let round = 0; subjects.some((subject) => round < roundsOf(subject)); round++) {
    for (const [subject, taken] of samples) {
      if (round < roundsOf(subject)) taken.push(await measure(subject, round));
    }
  }
  const medians = [...samples].map(([subject, taken]) => {
    const fields = Object.keys(taken[0] ?? {}) as Field[];
    const pairs = fields.map((field) => [field, median(taken.map((sample) => sample[field]))]);
    return [subject, Object.fromEntries(pairs)] as const;
  });
  return Object.fromEntries(medians) as Record<Subject, Record<Field, number>>;
}
