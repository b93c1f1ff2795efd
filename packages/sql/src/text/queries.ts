// A query may write: through a function, or in a WITH. No list of functions can be complete, so these
// name what is known not to, and any other call leaves doubt.

/** What may stand before a bracket in either dialect, and writes nothing. */
const COMMON = `
  all and any array as between by case cube distinct else escape except exists filter for from group
  grouping having in index intersect interval is join key lateral like limit materialized not offset
  on or over partition rollup row select sets some then union using values when where

  binary bit char character datetime dec decimal float numeric time timestamp varchar varying

  avg bit_and bit_or bit_xor count cume_dist dense_rank first_value lag last_value lead max min
  nth_value ntile percent_rank percentile_cont percentile_disc rank row_number stddev stddev_pop
  stddev_samp sum var_pop var_samp variance

  abs acos asin atan atan2 ceil ceiling cos cot degrees div exp floor ln log log10 mod pi pow power
  radians round sign sin sqrt tan

  ascii bit_length char_length character_length chr concat concat_ws format left length lower lpad
  ltrim md5 octet_length position repeat replace reverse right rpad rtrim substr substring trim upper

  cast coalesce convert current_date current_time current_timestamp current_user date extract
  greatest least localtime localtimestamp now nullif point version
`;

/** JSON, regular expressions and geometry. */
const FAMILIES = /^(?:jsonb?|regexp|st)_/;

/** A name before a bracket, unless it is a type or names a list of columns. */
const CALL = /(?<![\w$."\x80-\uffff]|:: ?|\bas |\bwith (?:recursive )?)([\w$."\x80-\uffff]+) ?\(/g;

/** `INSERT` and `REPLACE` are also functions on strings. */
const CHANGE_IN_WITH = /[()] ?(?:insert|update|delete|merge|replace)\b(?! ?\()/;

export function changesInWith(outline: string): boolean {
  return outline.includes('with') && CHANGE_IN_WITH.test(outline);
}

/** Returns a test of whether a query calls anything but the common functions, `names` and `families`. */
export function callsOtherThan(names: string, families: RegExp): (outline: string) => boolean {
  const known = new Set(`${COMMON} ${names}`.trim().split(/\s+/));
  return (outline) => {
    if (!outline.includes('(')) return false;
    CALL.lastIndex = 0;
    for (let call; (call = CALL.exec(outline));) {
      const name = (call[1] as string).replace('pg_catalog.', '');
      if (!known.has(name) && !FAMILIES.test(name) && !families.test(name)) return true;
    }
    return false;
  };
}
