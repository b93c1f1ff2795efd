import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import express from 'express';
import { afterTest, serve } from '../../core/test/support/servers';
import { deadline } from '../../express/src';
import { instrument } from '../src';

class OnDemandReader extends MetricReader {
  protected async onShutdown() {}
  protected async onForceFlush() {}
}

/** The real metrics SDK, read on demand. */
export function metricsSdk() {
  const reader = new OnDemandReader();
  const meterProvider = new MeterProvider({ readers: [reader] });
  afterTest(() => meterProvider.shutdown());

  /** Each series of `timebound.<name>`: its value, and its labels without our prefix. */
  async function series(name: string): Promise<any[]> {
    const { resourceMetrics, errors } = await reader.collect();
    expect(errors).toEqual([]);
    return resourceMetrics.scopeMetrics
      .flatMap((scope) => scope.metrics)
      .filter((metric) => metric.descriptor.name === `timebound.${name}`)
      .flatMap((metric): any[] => metric.dataPoints)
      .map(({ attributes, value }) => ({
        ...Object.fromEntries(
          Object.entries(attributes).map(([key, label]) => [key.replace('timebound.', ''), label]),
        ),
        value,
      }));
  }
  return { meterProvider, series };
}

/** Calls `instrument()` with an SDK of its own until the test ends, and returns its reader. */
export function instrumented(options = {}) {
  const { meterProvider, series } = metricsSdk();
  afterTest(instrument({ meterProvider, ...options }));
  return series;
}

/** Serves an Express app that has the middleware in `before`, a deadline, and then `routes`. */
export function service(options: any, routes: (app: express.Express) => void, ...before: any[]) {
  const app = express().set('env', 'test');
  app.use(...before, deadline(options));
  routes(app);
  return serve(app);
}

export const within = (ms: number | string) => ({ headers: { 'X-Timeout-Ms': `${ms}` } });
