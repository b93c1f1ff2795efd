/** One line of a results table: a figure for each peer. */
export interface Row {
  readonly name: string;
  readonly framework?: string | undefined;
  /** What its figures are, where a suite has several kinds. */
  readonly unit?: string;
  readonly figures: Readonly<Record<string, number>>;
}

/** How a run was narrowed on the command line. */
export interface Plan {
  /** Rounds to run where a suite would run `usual`. */
  rounds(usual: number): number;
  /** Whether to measure this row. */
  wants(name: string, framework?: string): boolean;
  /** Which of these peers to measure. */
  peers<Peer extends string>(all: readonly Peer[]): Peer[];
  progress(text: string): void;
}

export interface Suite {
  /** What the figures are. */
  readonly unit: string;
  run(plan: Plan): AsyncIterable<Row>;
}

/** One field of each peer's medians. */
export function figuresOf<Medians>(
  byPeer: Readonly<Record<string, Medians>>,
  figure: (medians: Medians) => number,
): Row['figures'] {
  return Object.fromEntries(Object.entries(byPeer).map(([peer, one]) => [peer, figure(one)]));
}

export function titleOf({ name, framework }: Row): string {
  return framework ? `${name} (${framework})` : name;
}
