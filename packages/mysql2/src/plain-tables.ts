import type { Row } from './internals';

const LOOK_UP = `SELECT table_name AS name FROM information_schema.tables
  WHERE table_schema = DATABASE()
    AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions <> 'YES')`;

const MAY_ADD_ONE = /^\s*(?:create|alter)\s+(?:or\s+replace\s+)?table\b[^]*\bengine\b/i;

/**
 * The tables of a database that have no transactions, such as MyISAM's. A change to one takes effect
 * row by row, and no rollback undoes it.
 */
export class PlainTables {
  private names = new Set<string>();
  private known = false;

  /** Looks them up, the first time and after a statement that may have added one. */
  refresh(ask: (sql: string, done: (error: unknown, rows: unknown) => void) => void): void {
    if (this.known) return;
    ask(LOOK_UP, (_error, rows) => {
      // A server that will not say is not asked at every checkout.
      this.known = true;
      const names = (rows as Row[] | undefined)?.map(({ name }) => String(name).toLowerCase());
      if (names) this.names = new Set(names);
    });
  }

  onRun(sql: string): void {
    if (MAY_ADD_ONE.test(sql)) this.known = false;
  }

  areNamedIn(sql: string): boolean {
    if (this.names.size === 0) return false;
    const words = sql.toLowerCase().match(/`[^`]{1,64}`|[\w$\x80-\uffff]+/g) ?? [];
    return words.some((word) => this.names.has(word.replaceAll('`', '')));
  }
}
