import type { BySide, Side } from '../protocol.ts';
import type { Figure } from '../view/table.ts';
import { during } from '../view/terminal.ts';

/** Measures one side and then the other, so that they do not compete for the machine. */
export async function inTurn<Result>(
  doing: string,
  measure: (side: Side) => Promise<Result>,
): Promise<BySide<Result>> {
  return {
    plain: await during(`${doing}: plain`, () => measure('plain')),
    timebound: await during(`${doing}: timebound`, () => measure('timebound')),
  };
}

/** A row of a table: the same reading of each side's result. */
export function figure<Result>(
  label: string,
  results: BySide<Result>,
  read: (result: Result) => string,
): Figure {
  return { label, plain: read(results.plain), timebound: read(results.timebound) };
}
