import { mkdirSync, writeFileSync } from 'node:fs';
import { type EChartsOption, init, type SeriesOption } from 'echarts';
import { load } from './lib/results';
import type { Row } from './lib/suite';
import { FROM_ONSET } from './suites/loop';

const COLOURS: Record<string, string> = {
  timebound: '#0b7a5b',
  bare: '#7d8590',
  'overload-protection': '#d29922',
};

function draw(
  file: string,
  height: number,
  title: string,
  subtitle: string,
  option: EChartsOption,
): void {
  const chart = init(null, null, { renderer: 'svg', ssr: true, width: 760, height });
  chart.setOption({
    animation: false,
    backgroundColor: '#ffffff',
    textStyle: { fontFamily: 'sans-serif' },
    title: { text: title, subtext: subtitle, left: 16, top: 12 },
    legend: { bottom: 8, itemGap: 36 },
    ...option,
  });
  mkdirSync('docs/charts', { recursive: true });
  writeFileSync(`docs/charts/${file}.svg`, chart.renderToSVGString());
  chart.dispose();
}

function seriesOf(rows: Row[], style: (peer: string) => object): SeriesOption[] {
  const peers = Object.keys(COLOURS).filter((peer) => rows.every(({ figures }) => peer in figures));
  return peers.map((peer) => ({ name: peer, color: COLOURS[peer], ...style(peer) }));
}

function drawCurve(rows: Row[], machine: string): void {
  draw(
    'overload',
    400,
    'Requests answered in time, as load rises',
    `Express on ${machine}; 5 ms of CPU a request; clients wait 250 ms`,
    {
      grid: { top: 84, right: 32, bottom: 84, left: 72 },
      xAxis: {
        type: 'value',
        name: 'offered load, times capacity',
        nameLocation: 'middle',
        nameGap: 28,
        axisLabel: { formatter: '{value}x' },
      },
      yAxis: {
        type: 'value',
        name: 'share of capacity',
        nameLocation: 'middle',
        nameGap: 48,
        max: 100,
        axisLabel: { formatter: '{value}%' },
      },
      series: seriesOf(rows, (peer) => ({
        type: 'line',
        lineStyle: { width: peer === 'timebound' ? 4 : 2 },
        data: rows.map(({ name, figures }) => [Number(name), figures[peer]]),
      })),
    },
  );
}

/** Redraws docs/charts from bench/results. */
export function drawCharts(): void {
  const curve = load('curve');
  if (!curve) return;
  const rows = curve.rows.filter(({ unit }) => unit === FROM_ONSET);
  drawCurve(rows, curve.machine);
}
