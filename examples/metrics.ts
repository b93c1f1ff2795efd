// A service that serves timebound's metrics to Prometheus.
//
// Outside the clone, install timebound as its README says, copy this file to examples/, and run:
//
//   npm pkg set type=module
//   npm install express @opentelemetry/api @opentelemetry/sdk-metrics \
//     @opentelemetry/exporter-prometheus
//
// Start it:
//
//   node examples/metrics.ts
//
//   curl localhost:3000/reports/1                          # 200
//   curl localhost:3000/reports/2 -H 'X-Timeout-Ms: 100'   # 504
//   curl localhost:3000/metrics
//
// To choose a route's limit, ask Prometheus what share of it the slowest requests use:
//
//   histogram_quantile(0.999, sum by (le, http_route) (
//     rate(timebound_request_limit_used_bucket{timebound_limit="local"}[1d])))

import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import express, { type NextFunction, type Request, type Response } from 'express';
import { deadline } from 'timebound/express';
import { instrument } from 'timebound/otel';

const exporter = new PrometheusExporter({ preventServerStart: true });
instrument({ meterProvider: new MeterProvider({ readers: [exporter] }) });

const app = express();

// Before deadline(), so that a scrape is neither shed under overload nor counted as traffic.
// The labels name your routes and the services that you call: keep this path off the internet.
app.get('/metrics', (req, res) => exporter.getMetricsRequestHandler(req, res));

app.use(deadline({ limitMs: 2000 }));

app.get('/reports/:id', async (req, res) => {
  await sleep(300, undefined, { signal: req.deadline.signal }); // Stands for the real work.
  res.json({ id: req.params.id });
});

// Cancelled work has been counted and needs no answer.
app.use((error: unknown, req: Request, _res: Response, next: NextFunction) => {
  if (!req.deadline?.signal.aborted) next(error);
});

const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', (error) => {
  if (error) throw error;
  console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
