import {
  byRules,
  type Dialect,
  find,
  past,
  pastMarks,
  type TraitTable,
  type Trait,
  type Traits,
} from './dialect';
import { callsOtherThan, changesInWith } from './queries';

const QUERY = /^(?:\(|(?:select|with|values|table|declare|copy ?\()(?![\w$]))/;

const EXPLAIN = /^explain ?(?:\([^)]*\)|\w+(?: verbose)?) ?/;

const RULES: TraitTable = [
  [/^(?:commit|end|prepare transaction)\b/, ['commits']],
  [/^(?:begin|start)\b/, ['begins']],
  [/^(?:rollback|abort)(?: work| transaction)?(?: and no chain)?$/, ['rollsBack', 'tidies']],
  [/^rollback prepared\b/, ['defines']],
  [/^set (?:local|transaction|constraints)\b/, ['tidies']],
  [/^set\b/, ['sets', 'tidies']],
  [/^(?:reset|discard|deallocate|unlisten|close)\b/, ['tidies']],
  [/^(?:prepare|listen|load)\b/, ['keeps']],
  [/^(?:show|fetch|move|savepoint|release|rollback|abort|lock)\b|^copy .* to stdout\b/, []],
  // A cancel would leave an index invalid, or a partition half detached.
  [/^call\b|^(?:create|alter|drop|reindex)\b.*\bconcurrently\b/, ['commitsWithin', 'changes']],
];

const callsUnknown = callsOtherThan(
  `bernoulli first ilike next system timestamptz to zone
   age array_agg bool_and bool_or btrim cardinality cbrt clock_timestamp corr current_database
   current_schema current_setting date_bin date_part date_trunc decode digest encode every format_type
   gen_random_uuid generate_series generate_subscripts hashtext initcap make_date make_interval
   make_timestamp mode num_nonnulls obj_description col_description overlay phraseto_tsquery
   plainto_tsquery quote_ident quote_literal random row_to_json set_config setweight sha256
   similarity split_part starts_with statement_timestamp string_agg string_to_array strpos timezone
   to_char to_date to_hex to_json to_jsonb to_number to_regclass to_timestamp to_tsquery to_tsvector
   translate trunc ts_headline ts_rank ts_rank_cd unaccent unnest websearch_to_tsquery width_bucket
   currval lastval daterange int4range int8range numrange tsrange tstzrange`,
  /^array_|^pg_(?:sleep|get_|is_|typeof$|backend_pid$|(?:try_)?advisory_|\w+_size$|size_pretty$)/,
);

function traitsOfQuery(outline: string): Traits {
  if (changesInWith(outline) || /\binto\b/.test(outline)) return ['changes'];
  const traits: Trait[] = callsUnknown(outline) ? ['doubtful'] : [];
  if (/^select (?:pg_advisory_unlock\w*|set_config) ?\([^(]*$/.test(outline)) traits.push('tidies');
  if (/set_config| with hold /.test(outline)) traits.push('sets');
  if (/advisory_lock/.test(outline)) traits.push('locks');
  return traits;
}

export const POSTGRES: Dialect = {
  opener: /--|\/\*|['"]|(?<![\w$\x80-\uffff])(?:[eE]'|\$(?!\d)[\w\x80-\uffff]*\$)/g,
  textIsAtomic: true,

  endOf(opener, sql, from) {
    if (opener === '--') return find(/[\r\n]/g, sql, from)?.index ?? sql.length;
    if (opener === '/*') return pastMarks(/\/\*|\*\//g, '*/', sql, from, '/*');
    if (opener === "e'" || opener === "E'") return pastMarks(/\\[^]|''|'/g, "'", sql, from);
    return past(opener, sql, from);
  },

  readerOf(sql) {
    let mayCommit: boolean | undefined;
    return (whole) => {
      // Only with ANALYZE does it run its statement.
      if (/^explain\b/.test(whole) && !/\banaly[sz]e\b/.test(whole)) return [];
      const outline = whole.replace(EXPLAIN, '');
      if (QUERY.test(outline)) return traitsOfQuery(outline);
      // A block is a quoted text, which its outline leaves out.
      const commits = /^do\b/.test(outline) && (mayCommit ??= /\b(?:commit|call)\b/i.test(sql));
      return commits ? ['commitsWithin', 'changes'] : (byRules(RULES, outline) ?? ['changes']);
    };
  },
};
