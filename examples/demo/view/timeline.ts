// A row for the user and for each hop, with both sides on one scale.

import { styleText } from 'node:util';
import { HOPS, type Trace } from '../chain.ts';
import { type BySide, SIDES, type Span } from '../protocol.ts';
import { axis, CHART_WIDTH, LABEL_WIDTH } from './axis.ts';

// Each state has a shape of its own, so that colour only adds to it.
const WORKING = styleText('cyan', '▆');
const WASTED = styleText('red', '░');
const WAITING = styleText('dim', '─');
const USER = styleText('yellow', '━');
const GONE = styleText('yellow', '┊');

export const LEGEND = `${WORKING} working   ${WAITING} waiting   ${GONE} the user has gone   ${WASTED} working for nobody`;

type Interval = [from: number, to: number];

export function timelines(traces: BySide<Trace>): string[] {
  const spanMs = Math.max(...SIDES.map((side) => durationMs(traces[side])));
  return [
    ...timeline('plain', traces.plain, spanMs),
    '',
    ...timeline('timebound', traces.timebound, spanMs),
    ...axis(spanMs),
  ];
}

function timeline(title: string, trace: Trace, spanMs: number): string[] {
  const { askedAt, goneAt, status } = trace;
  const columnMs = spanMs / CHART_WIDTH;
  const goneColumn = Math.min(Math.floor((goneAt - askedAt) / columnMs), CHART_WIDTH - 1);
  const row = (label: string, note: string, draw: (column: number) => string): string => {
    const cells = Array.from({ length: CHART_WIDTH }, (_, column) => draw(column));
    return `${label.padEnd(LABEL_WIDTH)}${cells.join('')} ${note}`;
  };

  const user = row('user', status ? `got ${status}` : 'hung up', (column) => {
    if (column === goneColumn) return GONE;
    return column < goneColumn ? USER : ' ';
  });
  const hops = HOPS.map(({ name }, index) => {
    const spans = trace.hops[index] ?? [];
    const note = `${spans.length} request${spans.length === 1 ? '' : 's'}`;
    return row(name, styleText('dim', note), (column) => {
      if (column === goneColumn) return GONE;
      const from = askedAt + column * columnMs;
      return cell(spans, [from, from + columnMs], column > goneColumn);
    });
  });
  return [styleText('bold', title), user, ...hops];
}

/** Any work within the column shows, however brief. */
function cell(spans: Span[], [from, to]: Interval, userGone: boolean): string {
  const present = spans.filter(({ startedAt, endedAt }) => startedAt < to && endedAt > from);
  if (present.some(({ workedUntil }) => workedUntil > from)) return userGone ? WASTED : WORKING;
  return present.length > 0 ? WAITING : ' ';
}

function durationMs({ askedAt, goneAt, hops }: Trace): number {
  return Math.max(goneAt, ...hops.flat().map(({ endedAt }) => endedAt)) - askedAt;
}
