import { readFileSync, writeFileSync } from 'node:fs';
import { format, resolveConfig } from 'prettier';
import { load } from './lib/results';
import { type Row, titleOf } from './lib/suite';

const MANUAL_PAGE = 'docs/performance.md';

/** A generated table in `MANUAL_PAGE`: the JSON of its `TableQuery`, then its Markdown. */
const TABLE_BLOCK = /<!-- bench (\{.*\}) -->\n[^]*?<!-- \/bench -->/g;

/** Selects the saved rows of one table. */
interface TableQuery {
  readonly suites: readonly string[];
  /** The heading of the first column. */
  readonly heading: string;
  /** A pattern for the `unit` of a row. By default, any unit matches. */
  readonly unit?: string;
  /** A pattern for the `name` of a row. By default, any name matches. */
  readonly name?: string;
}

/** Percentages and counts need no decimals; ratios do. */
function formatFigure(figure: number | undefined): string {
  if (figure === undefined) return '';
  return String(Math.abs(figure) >= 10 ? Math.round(figure) : Number(figure.toFixed(2)));
}

function formatTable(heading: string, rows: Row[]): string {
  const columns = [...new Set(rows.flatMap(({ figures }) => Object.keys(figures)))];
  const header = [heading, ...columns];
  const body = rows.map((row) => [
    titleOf(row),
    ...columns.map((column) => formatFigure(row.figures[column])),
  ]);
  return [header, header.map(() => '---'), ...body]
    .map((cells) => `| ${cells.join(' | ')} |`)
    .join('\n');
}

/** Prints the saved results of `suites` as Markdown, with a table for each unit. */
export function printTables(suites: readonly string[]): void {
  for (const suite of suites) {
    const results = load(suite);
    console.log(`\n## ${suite}: ${results?.unit ?? 'no saved results'}`);
    if (!results) continue;
    console.log(`\nMeasured on ${results.machine}.`);
    for (const [unit, rows] of Map.groupBy(results.rows, (row) => row.unit)) {
      console.log(`${unit ? `\n${unit}:\n` : ''}\n${formatTable('', rows)}`);
    }
  }
}

/** Returns the table and its caption, or `undefined` if one of `suites` has no saved results. */
function renderTable({ suites, heading, unit = '', name = '' }: TableQuery): string | undefined {
  const results = suites.flatMap((suite) => load(suite) ?? []);
  if (results.length < suites.length) return undefined;
  const rows = results
    .flatMap((result) => result.rows)
    .filter((row) => new RegExp(unit).test(row.unit ?? '') && new RegExp(name).test(row.name));
  if (rows.length === 0) return undefined;
  const machines = new Set(results.map(({ machine }) => machine));
  return `${formatTable(heading, rows)}\n\n_Measured on ${[...machines].join('; and on ')}._`;
}

/** Rewrites each table of `MANUAL_PAGE` that has saved results, and leaves the others unchanged. */
export async function updateManualTables(): Promise<void> {
  const page = readFileSync(MANUAL_PAGE, 'utf8').replace(TABLE_BLOCK, (block, query: string) => {
    const table = renderTable(JSON.parse(query) as TableQuery);
    return table ? `<!-- bench ${query} -->\n\n${table}\n\n<!-- /bench -->` : block;
  });
  const options = { ...(await resolveConfig(MANUAL_PAGE)), filepath: MANUAL_PAGE };
  writeFileSync(MANUAL_PAGE, await format(page, options));
}
