import { styleText } from 'node:util';
import { count } from './format.ts';

/** With the indent, a label and a note on the right, a chart is 80 columns wide. */
export const LABEL_WIDTH = 11;
export const CHART_WIDTH = 55;

const TICK_STEPS_MS = [100, 200, 250, 500, 1000, 2000];
const MIN_TICK_COLUMNS = 8;

/** A ruler for a chart that spans `spanMs`. */
export function axis(spanMs: number): string[] {
  const columnMs = spanMs / CHART_WIDTH;
  const stepMs = TICK_STEPS_MS.find((step) => step / columnMs >= MIN_TICK_COLUMNS) ?? spanMs;
  let [rule, labels] = ['', ''];
  for (let at = 0; at < spanMs; at += stepMs) {
    const column = Math.floor(at / columnMs);
    rule = `${rule.padEnd(column, '─')}┬`;
    labels = labels.padEnd(column) + count(at);
  }
  return [rule.padEnd(CHART_WIDTH, '─'), `${labels} ms`].map(
    (line) => ' '.repeat(LABEL_WIDTH) + styleText('dim', line),
  );
}
