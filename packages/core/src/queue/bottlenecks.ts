import { processWide } from '../support/process-wide';

/** What a gauge shows of something that work queues for. */
export interface Bottleneck {
  readonly kind: 'loop' | 'door' | 'postgres' | 'mysql' | 'bulkhead';
  /** Several may share one, as two pools do. */
  readonly name: string;
  readonly waiting: number;
  readonly running: number;
  /** How many may run at once; `Infinity` while there is no limit. */
  readonly capacity: number;
  readonly overloaded: boolean;
}

const tracked = processWide('bottlenecks', () => new Set<WeakRef<Bottleneck>>());
const collected = new FinalizationRegistry<WeakRef<Bottleneck>>((ref) => tracked.delete(ref));

/** Lists `bottleneck` for as long as something else keeps it alive. */
export function track(bottleneck: Bottleneck): void {
  const ref = new WeakRef(bottleneck);
  tracked.add(ref);
  collected.register(bottleneck, ref);
}

/** Every bottleneck in the process. Their members are live, so read them at once. */
export function bottlenecks(): Bottleneck[] {
  return [...tracked].flatMap((ref) => ref.deref() ?? []);
}
