import type { Ending } from './attempt';
import { type Failures, hasFailed } from './failures';

/**
 * The ending that counts, of an attempt and its backup. The first success wins. A backup never makes
 * the answer worse: its failure counts only once the primary has failed too, in a way that a retry
 * or the backup itself could explain.
 */
export async function betterOf<Value>(
  primary: Promise<Ending<Value>>,
  backup: Promise<Ending<Value>>,
  failures: Failures<Value>,
): Promise<Ending<Value>> {
  const [first, other] = await Promise.race([
    primary.then((ending) => [ending, backup] as const),
    backup.then((ending) => [ending, primary] as const),
  ]);
  if (!hasFailed(first) || (other === backup && failures.isConclusive(first))) {
    void other.then((loser) => loser.attempt.discard(loser.result));
    return first;
  }
  if (other === backup) failures.passOver(first);
  else first.attempt.discard(first.result);
  return other;
}
