import { MYSQL, POSTGRES } from '../src';
import { type Dialect, readText } from '../src/text/dialect';
import { effectOf } from '../src/text/effect';

const effectIn = (dialect: Dialect, sql: string, inTransaction = false, autocommits = true) =>
  effectOf(readText(sql, dialect), { inTransaction, autocommits }, dialect.textIsAtomic);
const commits = (sql: string, dialect = POSTGRES) => effectIn(dialect, sql, true) === 'commits';

/** Park and Miller's generator, so that every run tries the same texts. */
function picker(seed: number) {
  return <Item>(items: Item[]) => items[(seed = (seed * 48271) % 2147483647) % items.length];
}

describe('whether a text commits on PostgreSQL', () => {
  test.each([
    'COMMIT',
    'commit;',
    '\n\t Commit Work ',
    'COMMIT AND CHAIN',
    "COMMIT PREPARED 'id'",
    'END',
    'end transaction',
    "PREPARE TRANSACTION 'id'",
    "prepare/**/transaction'id'",
    '/* route=/pay */ COMMIT',
    '/* outer /* inner */ ; SELECT */ COMMIT',
    "-- it's done\r\nCOMMIT",
    'COMMIT-- done',
    ';;COMMIT',
    'BEGIN; UPDATE accounts SET total = total - 1 WHERE id = 2; COMMIT',
    'COMMIT; SELECT 1',
    "SELECT 'a\\'; COMMIT",
    "SELECT E'a''\\''; COMMIT",
    "SELECT date'\\'; COMMIT",
    'SELECT 1 AS a$b$; COMMIT',
    "SELECT $a$ ' $$ $a$; COMMIT",
  ])('%j does', (sql) => expect(commits(sql)).toBe(true));

  test.each([
    '',
    'SELECT 1',
    'SELECT CASE WHEN true THEN 1 END',
    'SELECT commit FROM log',
    'commits',
    'PREPARE plan AS SELECT 1',
    "SELECT '; COMMIT'",
    "SELECT 'it''s; COMMIT'",
    "SELECT E'\\'; COMMIT'",
    'SELECT 1 AS "; COMMIT"',
    'DO $$ BEGIN PERFORM 1; END $$',
    'DO $body$ BEGIN PERFORM $$a$$; END; $body$',
    'SELECT 1 -- ; COMMIT',
    'SELECT 1 /* /* */ ; COMMIT */',
    "SELECT 'never closed; COMMIT",
  ])('%j does not', (sql) => expect(commits(sql)).toBe(false));

  test('is not misled by any mix of quoted and commented text', () => {
    const pick = picker(7);
    const pieces = ["'", '"', '\\', '$$', '--', ';', '; COMMIT ', ';END;', ' '];
    const hide = [
      (text: string) => `'${text.replaceAll("'", "''")}'`,
      (text: string) => `E'${text.replace(/['\\]/g, '\\$&')}'`,
      (text: string) => `"${text.replaceAll('"', '""')}"`,
      (text: string) => `$tag$ ${text} $tag$`,
      (text: string) => `/* /* ${text} */ ${text} */`,
      (text: string) => `-- ${text}\n`,
    ];
    for (let round = 0; round < 500; round++) {
      const hidden = () => pick(hide)(Array.from({ length: 4 }, () => pick(pieces)).join(''));
      const sql = `SELECT ${hidden()} ${hidden()} ${hidden()}`;
      expect([sql, commits(sql), commits(`${sql}; COMMIT`)]).toEqual([sql, false, true]);
    }
  });

  test('reads a megabyte of blocks without going through it for each', () => {
    expect(commits("DO 'begin null; end';".repeat(50_000))).toBe(false);
  });

  test('reads megabytes of escapes without running out of stack', () => {
    expect(commits(`SELECT E'${'\\n'.repeat(500_000)}'; COMMIT`)).toBe(true);
  });
});

describe('whether a text commits on MySQL', () => {
  test.each([
    '# why\nCOMMIT',
    'SELECT 1--1; COMMIT',
    '/* not /* nested */ COMMIT',
    '/*!50000 COMMIT */',
    "SELECT 'a\\\\'; COMMIT",
    'SELECT 1 AS `\\`; COMMIT',
  ])('%j does', (sql) => expect(commits(sql, MYSQL)).toBe(true));

  test('is not misled by any mix of quoted and commented text', () => {
    const pick = picker(11);
    const pieces = ["'", '"', '`', '\\', '#', '-- ', ';', '; COMMIT ', '/* ', ' '];
    const hide = [
      (text: string) => `'${text.replace(/['\\]/g, '\\$&')}'`,
      (text: string) => `"${text.replace(/["\\]/g, '$&$&')}"`,
      (text: string) => `\`${text.replaceAll('`', '``')}\``,
      (text: string) => `/* ${text} */`,
      (text: string) => `-- ${text}\n`,
      (text: string) => `#${text}\n`,
    ];
    for (let round = 0; round < 500; round++) {
      const hidden = () => pick(hide)(Array.from({ length: 4 }, () => pick(pieces)).join(''));
      const sql = `SELECT ${hidden()} ${hidden()} ${hidden()}`;
      const verdicts = [commits(sql, MYSQL), commits(`${sql}; COMMIT`, MYSQL)];
      expect([sql, ...verdicts]).toEqual([sql, false, true]);
    }
  });
});

/** A text, and its effect outside a transaction and within one. */
type Case = [string, string, string];

const IN_BOTH: Case[] = [
  ['', 'none', 'none'],
  ['SELECT count(*), max(a), lower(b) FROM t WHERE a IN (1) AND EXISTS (SELECT 1)', 'none', 'none'],
  ['(SELECT 1) UNION (SELECT cast(a AS decimal(4)) FROM t FOR UPDATE)', 'none', 'none'],
  ['WITH RECURSIVE r(n) AS (SELECT 1) SELECT row_number() OVER () FROM r', 'none', 'none'],
  ["WITH a AS (SELECT '(insert') SELECT * FROM a -- (update", 'none', 'none'],
  ["WITH a AS (SELECT (replace(b, 'x', 'y')) FROM t) SELECT * FROM a", 'none', 'none'],
  ['SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;', 'none', 'none'],
  ['SAVEPOINT a; ROLLBACK TO a; RELEASE SAVEPOINT a', 'none', 'none'],
  ['EXPLAIN DELETE FROM t', 'none', 'none'],
  ['SHOW a', 'none', 'none'],
  ['SELECT place_order(1)', 'doubtful', 'none'],
  ['SELECT shop.count (1)', 'doubtful', 'none'],
  ['SELECT nextval(s)', 'doubtful', 'none'],
  ['INSERT INTO t VALUES (1)', 'writes', 'none'],
  ['/* c */ update t SET a = 1', 'writes', 'none'],
  ['WITH a AS (SELECT 1) DELETE FROM t', 'writes', 'none'],
  ['ROLLBACK; DELETE FROM t', 'writes', 'writes'],
  ['COMMIT', 'commits', 'commits'],
];

describe.each<[string, Dialect, Case[]]>([
  [
    'PostgreSQL',
    POSTGRES,
    [
      ['SELECT pg_sleep(1), pg_catalog.now(), a::varchar(3), jsonb_agg(b) FROM t', 'none', 'none'],
      ['SET search_path TO a;SELECT 1', 'none', 'none'],
      ['BEGIN; INSERT INTO t VALUES (1); ROLLBACK', 'none', 'none'],
      ['COPY t TO STDOUT', 'none', 'none'],
      ['COPY (SELECT 1) TO STDOUT', 'none', 'none'],
      ['EXPLAIN (ANALYZE) SELECT 1', 'none', 'none'],
      ['EXPLAIN ANALYZE', 'writes', 'none'],
      ['EXPLAIN (ANALYZE SELECT 1', 'writes', 'none'],
      ['SELECT * FROM "placeOrder"($1)', 'doubtful', 'none'],
      ['CREATE TABLE u AS SELECT 1', 'writes', 'none'],
      ['SELECT 1 INTO u', 'writes', 'none'],
      ['with "b" as materialized ( /* c */ Delete from t returning 1) table b', 'writes', 'none'],
      ['EXPLAIN ANALYZE VERBOSE DELETE FROM t', 'writes', 'none'],
      ['COPY t FROM STDIN', 'writes', 'none'],
      ['DELETE FROM t; DELETE FROM u', 'writes', 'none'],
      ['DO $$ BEGIN DELETE FROM t; END $$', 'writes', 'none'],
      ['DO $$ BEGIN COMMIT; END $$', 'commits', 'none'],
      ['CALL p()', 'commits', 'none'],
      ['CREATE INDEX CONCURRENTLY ON t (a)', 'commits', 'none'],
      ['ALTER TABLE t DETACH PARTITION u CONCURRENTLY', 'commits', 'none'],
    ],
  ],
  [
    'MySQL',
    MYSQL,
    [
      ["SELECT SLEEP(1), ifnull(a, 0), date_format(b, '%Y') FROM t USE INDEX (i)", 'none', 'none'],
      ['SET STATEMENT max_statement_time=1 FOR SELECT 1', 'none', 'none'],
      ['SELECT 1 INTO @a', 'none', 'none'],
      ['CREATE TEMPORARY TABLE u (a int)', 'none', 'none'],
      ['SELECT `place order`(?)', 'doubtful', 'none'],
      ['REPLACE INTO t VALUES (1)', 'writes', 'none'],
      ['SET STATEMENT max_statement_time=1 FOR DELETE FROM t', 'writes', 'none'],
      ["SELECT 1 INTO OUTFILE 'a'", 'writes', 'writes'],
      ['DELETE FROM t; DELETE FROM u', 'commits', 'none'],
      ['CREATE TABLE u AS SELECT 1', 'commits', 'commits'],
      ['REPAIR TABLE t', 'commits', 'commits'],
      ['KILL QUERY 1', 'none', 'none'],
      ['SET @id = place_order(1)', 'doubtful', 'none'],
      ["SET @a = concat(@a, 'b')", 'none', 'none'],
      ['START TRANSACTION;', 'none', 'commits'],
      ['LOCK TABLES t WRITE', 'none', 'commits'],
      ['SET @@autocommit = 1', 'none', 'commits'],
      ['CALL p()', 'commits', 'commits'],
    ],
  ],
])('on %s', (_name, dialect, cases) => {
  test.each([...IN_BOTH, ...cases])('%j: %s, and in a transaction %s', (sql, outside, within) => {
    expect([effectIn(dialect, sql), effectIn(dialect, sql, true)]).toEqual([outside, within]);
  });

  test.each(['a', 'a ', '(', '::', 'copy ', 'set ', '$a'])('a megabyte of %j is read', (piece) => {
    const filler = piece.repeat(1e6 / piece.length);
    expect(commits(`SELECT (1) ${filler}; ${filler}; COMMIT`, dialect)).toBe(true);
  });
});

test.each([
  ['DELETE FROM t', 'none'],
  ['CREATE TABLE u (a int)', 'commits'],
  ['DELETE FROM t; CREATE TABLE u (a int)', 'commits'],
])('with autocommit off, %j: %s', (sql, effect) => {
  expect(effectIn(MYSQL, sql, false, false)).toBe(effect);
});

test.each<[Dialect, string, boolean]>([
  [POSTGRES, ' abort; ', true],
  [POSTGRES, "rollback work and no chain /* traceparent='00' */;", true],
  [POSTGRES, 'ROLLBACK; RESET ROLE; SET a = 1; UNLISTEN *', true],
  [POSTGRES, 'SELECT pg_advisory_unlock($1)', true],
  [POSTGRES, 'SELECT pg_advisory_unlock(1), place_order(2)', false],
  [POSTGRES, 'ROLLBACK TO point', false],
  [POSTGRES, 'ROLLBACK AND CHAIN', false],
  [POSTGRES, "ROLLBACK PREPARED 'id'", false],
  [MYSQL, 'ROLLBACK; SET @a = NULL; UNLOCK TABLES; DO RELEASE_LOCK(?)', true],
  [MYSQL, 'SET GLOBAL a = 1', false],
  [MYSQL, 'SET @id = place_order(1)', false],
  [MYSQL, 'SET autocommit = 1', false],
])('%#: whether a text only cleans up', (dialect, sql, tidies) => {
  expect(readText(sql, dialect).every((traits) => traits.includes('tidies'))).toBe(tidies);
});
