// Bars of the answers that came in time, from the first request on.

import { styleText } from 'node:util';
import type { Outcome } from '../load.ts';
import type { BySide } from '../protocol.ts';
import { axis, CHART_WIDTH, LABEL_WIDTH } from './axis.ts';
import { count } from './format.ts';

const EIGHTHS = ' ▁▂▃▄▅▆▇█';
const HEIGHT = 3;
const BAR_WIDTH = 5;
const BARS = CHART_WIDTH / BAR_WIDTH;

export function throughput(outcomes: BySide<Outcome>, capacity: number): string[] {
  return [
    ...chart('plain', outcomes.plain, capacity),
    '',
    ...chart('timebound', outcomes.timebound, capacity),
    ...axis(outcomes.plain.loadMs),
  ];
}

function chart(title: string, { loadMs, servedAtMs }: Outcome, capacity: number): string[] {
  const barMs = loadMs / BARS;
  const heights = Array.from({ length: BARS }, (_, bar) => {
    const inBar = servedAtMs.filter((atMs) => Math.floor(atMs / barMs) === bar);
    return (HEIGHT * inBar.length * 1000) / barMs / capacity;
  });
  const rows = Array.from({ length: HEIGHT }, (_, row) => {
    const floor = HEIGHT - 1 - row;
    const label = row === 0 ? `${count(capacity)}/s` : floor === 0 ? '0' : '';
    const bars = heights.map((height) => bar(height, floor));
    return styleText('dim', `${label} │`.padStart(LABEL_WIDTH)) + bars.join('');
  });
  return [`${styleText('bold', title.padEnd(LABEL_WIDTH))}answers that came in time`, ...rows];
}

/** The part of a bar that lies in the row above `floor`. An empty bar leaves a mark. */
function bar(height: number, floor: number): string {
  const eighths = Math.min(Math.max(Math.round((height - floor) * 8), 0), 8);
  const mark = (text: string): string => `${text.repeat(BAR_WIDTH - 1)} `;
  if (eighths === 0 && floor === 0) return styleText('red', mark('_'));
  return styleText('cyan', mark(EIGHTHS.charAt(eighths)));
}
