// A server names a command only once it has run, and much must be known before that: whether it
// writes, whether it may be cancelled, what it leaves on its connection. So the text is read.

/** Something that one statement does. A plain read has none. */
export type Trait =
  /** Changes data, which a rollback undoes. */
  | 'changes'
  /** Changes something for good, in a transaction or not. */
  | 'defines'
  /** Reads as far as the text shows, but calls a function that may write. */
  | 'doubtful'
  | 'begins'
  | 'rollsBack'
  | 'commits'
  /** Commits the transaction, if one is open. */
  | 'commitsOpen'
  /** May commit step by step, unless a transaction is open. */
  | 'commitsWithin'
  /** Leaves something on the connection that a rollback takes away. */
  | 'sets'
  /** Leaves something on the connection that only the driver's reset takes away. */
  | 'locks'
  /** Leaves something on the connection until that is closed. */
  | 'keeps'
  /** Concerns nothing but its connection, so it has nothing left to do once that is given up. */
  | 'tidies';

export type Traits = readonly Trait[];

export interface Dialect {
  /** Finds the start of a comment or of a quoted text. It has the `g` flag. */
  readonly opener: RegExp;
  /** Whether the statements of one text succeed or fail together. */
  readonly textIsAtomic: boolean;
  /** Where the comment or quoted text that `opener` starts has ended. */
  endOf(opener: string, sql: string, from: number): number;
  /**
   * Returns the function that gives the traits of each statement of `sql`, from its outline. That is in
   * lower case, with single spaces and no comments. A quoted text is `'`, and a quoted name is `"`.
   */
  readerOf(sql: string): (outline: string) => Traits;
}

/** The first rule whose pattern matches a statement's outline gives its traits. */
export type TraitTable = ReadonlyArray<readonly [RegExp, Traits]>;

export function byRules(rules: TraitTable, outline: string): Traits | undefined {
  return rules.find(([pattern]) => pattern.test(outline))?.[1];
}

/** The traits of each statement in `sql`. A text that cannot be known leaves doubt. */
export function readText(sql: string | undefined, dialect: Dialect): Traits[] {
  if (sql === undefined) return [['doubtful']];
  const traitsOf = dialect.readerOf(sql);
  const statements: Traits[] = [];
  for (const part of outlineOf(sql, dialect).split(';')) {
    const outline = part.trim();
    if (outline) statements.push(traitsOf(outline));
  }
  return statements;
}

/** A quick test that spares most queries `readText`. It may be false for a single SELECT. */
export function isSingleSelect(sql = ''): boolean {
  const separatorIndex = sql.indexOf(';');
  return (separatorIndex === -1 || separatorIndex === sql.length - 1) && /^\s*select\b/i.test(sql);
}

function outlineOf(sql: string, dialect: Dialect): string {
  let outline = '';
  let from = 0;
  for (let match; (match = find(dialect.opener, sql, from));) {
    const { 0: opener, index } = match;
    outline += sql.slice(from, index) + standIn(opener);
    from = dialect.endOf(opener, sql, index + opener.length);
  }
  return (outline + sql.slice(from)).replace(/\s{2,}|[^\S ]/g, ' ').toLowerCase();
}

function standIn(opener: string): string {
  if (opener === '"' || opener === '`') return '"';
  return '-/#'.includes(opener.charAt(0)) ? ' ' : "'";
}

/** Just past the next `closer`. A doubled quote reads as two texts, which end at the same place. */
export function past(closer: string, sql: string, from: number): number {
  const index = sql.indexOf(closer, from);
  return index === -1 ? sql.length : index + closer.length;
}

/** Steps from one of `marks` to the next, until `close` has outnumbered `open`. */
export function pastMarks(
  marks: RegExp,
  close: string,
  sql: string,
  from: number,
  open?: string,
): number {
  let depth = 1;
  for (let mark = find(marks, sql, from); mark; mark = marks.exec(sql)) {
    if (mark[0] === open) depth++;
    else if (mark[0] === close && --depth === 0) return marks.lastIndex;
  }
  return sql.length;
}

export function find(pattern: RegExp, sql: string, from: number): RegExpExecArray | null {
  pattern.lastIndex = from;
  return pattern.exec(sql);
}
