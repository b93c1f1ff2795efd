import type { Traits } from './dialect';

/** What running a text does to the data. */
export type Effect =
  /** Nothing that outlasts a rollback. */
  | 'none'
  /** It may write, through a function. That is assumed once it has run. */
  | 'doubtful'
  /** It writes, whole or not at all, so it may be cancelled. */
  | 'writes'
  /** It commits, and a cancel could leave it half done or its outcome hidden. */
  | 'commits';

/** Where a connection stands. */
export interface Standing {
  readonly inTransaction: boolean;
  /** Whether a statement outside a transaction commits by itself. If not, it begins one. */
  readonly autocommits: boolean;
}

/** @param textIsAtomic Whether `statements` succeed or fail together. */
export function effectOf(statements: Traits[], before: Standing, textIsAtomic: boolean): Effect {
  let open = before.inTransaction;
  let effect: Effect = 'none';
  for (const traits of statements) {
    if (effect === 'writes' && !textIsAtomic) return 'commits';
    if (traits.includes('commits')) return 'commits';
    if (traits.includes(open ? 'commitsOpen' : 'commitsWithin')) return 'commits';

    if (traits.includes('defines')) effect = 'writes';
    else if (traits.includes('rollsBack')) open = false;
    else if (open || traits.includes('begins') || !before.autocommits) open = true;
    else if (traits.includes('changes')) effect = 'writes';
    else if (traits.includes('doubtful') && effect === 'none') effect = 'doubtful';
  }
  return effect;
}
