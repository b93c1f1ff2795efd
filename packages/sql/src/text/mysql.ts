import {
  byRules,
  type Dialect,
  past,
  pastMarks,
  type TraitTable,
  type Trait,
  type Traits,
} from './dialect';
import { callsOtherThan, changesInWith } from './queries';

const QUERY = /^(?:\(|(?:select|with|values|table|do)(?![\w$]))/;

/** MariaDB's way to give one statement settings of its own. */
const SET_STATEMENT = /^set statement .*? for /;

// No rollback undoes a setting. What no rule names is not about rows: it commits before it runs, and a
// KILL may leave it half done, as a DROP of several tables or a REPAIR.
const RULES: TraitTable = [
  [/^(?:insert|update|delete|replace|load (?:data|xml))\b/, ['changes']],
  // A procedure, a prepared text or a block may commit, even within the caller's transaction.
  [/^(?:commit|xa (?:commit|prepare)|call|execute|begin not atomic)\b/, ['commits']],
  [/^(?:begin|start transaction|xa (?:start|begin))\b/, ['commitsOpen', 'begins']],
  [/^rollback(?: work)?(?: and no chain)?(?: no release)?$/, ['rollsBack', 'tidies']],
  [/^set (?:global|persist|persist_only|password|default role|@@global)\b/, ['defines']],
  [/^set .*\bautocommit\b|^lock\b/, ['commitsOpen', 'keeps']],
  // It lasts for the next transaction only, which is the one that a reset ends.
  [/^set transaction\b/, ['tidies']],
  [/^(?:set|use)\b/, ['keeps', 'tidies']],
  [/^unlock\b/, ['commitsOpen', 'tidies']],
  [/^(?:deallocate|drop (?:prepare|temporary))\b/, ['tidies']],
  [/^(?:prepare|handler|create (?:or replace )?temporary)\b/, ['keeps']],
  [/^(?:show|explain|desc|describe|help|savepoint|release|rollback|xa|checksum|kill)\b/, []],
];

const callsUnknown = callsOtherThan(
  `against columns match regexp rlike straight_join xor
   adddate addtime any_value benchmark bin bin_to_uuid connection_id conv convert_tz crc32 curdate
   curtime database date_add date_format date_sub datediff day dayname dayofmonth dayofweek dayofyear
   elt field find_in_set found_rows from_base64 from_days from_unixtime get_lock group_concat hex hour
   if ifnull inet_aton inet_ntoa insert instr is_free_lock is_used_lock isnull last_day
   last_insert_id lcase locate log2 makedate microsecond mid minute month monthname quarter quote rand
   release_all_locks release_lock row_count schema sec_to_time second sha sha1 sha2 sleep soundex
   space std str_to_date strcmp subdate substring_index subtime sysdate time_format time_to_sec
   timediff timestampadd timestampdiff to_base64 to_days truncate ucase unhex unix_timestamp user
   uuid uuid_to_bin week weekday weekofyear year yearweek`,
  /^utc_|^mbr/,
);

/** A stored function may write, and may take a lock or set a variable, which no rollback undoes. */
const CALLS_UNKNOWN: Traits = ['doubtful', 'keeps'];

function traitsOfQuery(outline: string): Traits {
  if (changesInWith(outline)) return ['changes'];
  if (/\binto (?:out|dump)file\b/.test(outline)) return ['defines'];
  const traits: Trait[] = callsUnknown(outline) ? [...CALLS_UNKNOWN] : [];
  if (/^\w+ release_(?:lock|all_locks) ?\([^(]*$/.test(outline)) traits.push('tidies');
  if (/get_lock|:=|\binto\b/.test(outline)) traits.push('keeps');
  return traits;
}

function traitsOf(whole: string): Traits {
  const outline = whole.replace(SET_STATEMENT, '');
  if (QUERY.test(outline)) return traitsOfQuery(outline);
  // This is how a stored function's result is kept for later.
  if (/^set @[^@]/.test(outline) && callsUnknown(outline)) return CALLS_UNKNOWN;
  return byRules(RULES, outline) ?? ['commits'];
}

/** MariaDB's too. */
export const MYSQL: Dialect = {
  opener: /--(?=\s|$)|#|\/\*(?:M?!\d*)?|['"`]/g,
  textIsAtomic: false,

  endOf(opener, sql, from) {
    if (opener === '--' || opener === '#') return past('\n', sql, from);
    if (opener === '/*') return past('*/', sql, from);
    if (opener === "'") return pastMarks(/\\[^]|'/g, opener, sql, from);
    if (opener === '"') return pastMarks(/\\[^]|"/g, opener, sql, from);
    // The server runs what is in a comment that opens with an exclamation mark.
    return opener === '`' ? past(opener, sql, from) : from;
  },

  readerOf: () => traitsOf,
};
