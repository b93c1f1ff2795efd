import { type Dialect, readText, type Trait } from './text/dialect';

/** Of a loan that has run more texts than this, the worst is assumed. */
const MAX_TEXTS = 64;

/**
 * What a loan may have left on its connection. That seldom matters, as when the loan fails and skips its
 * own clean-up, so the texts are kept and are not read until then.
 */
export class Footprint {
  private readonly texts: string[] = [];
  /** How many of them are beyond the reach of a rollback. */
  private settled = 0;
  private unknown = false;

  /** @param sql `undefined` for something of which the worst must be assumed. */
  add(sql: string | undefined): void {
    if (sql === undefined || this.texts.length === MAX_TEXTS) this.unknown = true;
    else this.texts.push(sql);
  }

  /** What has run so far can no longer be rolled back. */
  settle(): void {
    this.settled = this.texts.length;
  }

  /** Whether the next borrower might find something of it after a reset, such as a `SET ROLE`. */
  outlastsReset(dialect: Dialect): boolean {
    return (
      this.has(dialect, ['keeps', 'commits', 'defines']) ||
      this.has(dialect, ['sets', 'changes', 'doubtful'], this.settled)
    );
  }

  /** Whether its borrower might miss something of it on another connection. */
  bindsToConnection(dialect: Dialect): boolean {
    return this.has(dialect, ['keeps', 'locks']) || this.has(dialect, ['sets'], this.settled);
  }

  mayHaveChangedData(dialect: Dialect): boolean {
    return this.has(dialect, ['changes', 'defines', 'commitsWithin']);
  }

  private has(dialect: Dialect, wanted: Trait[], count?: number): boolean {
    const traits = this.texts.slice(0, count).flatMap((sql) => readText(sql, dialect).flat());
    return this.unknown || traits.some((trait) => wanted.includes(trait));
  }
}
