// Runs queries under a tracer that patches pg, and prints what the tracer and the caller saw.
// Arguments: the tracer, the server's port, and whether the tracer patches `before` or `after` us.

import { subscribe } from 'node:diagnostics_channel';
import { setTimeout as sleep } from 'node:timers/promises';

const [tracer, port, order] = process.argv.slice(2);

interface Tracer {
  enable(): void;
  disable(): void;
  /** The statements whose spans have ended. */
  statements(): string[];
  longestWaitMs(): number;
}

function openTelemetry(): Tracer {
  const { context, trace } = require('@opentelemetry/api');
  const { AsyncLocalStorageContextManager } = require('@opentelemetry/context-async-hooks');
  const sdk = require('@opentelemetry/sdk-trace');
  const { PgInstrumentation } = require('@opentelemetry/instrumentation-pg');
  const exporter = new sdk.InMemorySpanExporter();
  const processor = new sdk.SimpleSpanProcessor({ exporter });
  trace.setGlobalTracerProvider(new sdk.TracerProvider({ spanProcessors: [processor] }));
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  const instrumentation = new PgInstrumentation({ addSqlCommenterCommentToQueries: true });
  const spans = (): any[] => exporter.getFinishedSpans();
  return {
    enable: () => instrumentation.enable(),
    disable: () => instrumentation.disable(),
    statements: () =>
      spans().flatMap(
        (span) => span.attributes['db.query.text'] ?? span.attributes['db.statement'] ?? [],
      ),
    longestWaitMs: () =>
      Math.max(
        ...spans()
          .filter(({ name }) => name === 'pg-pool.connect')
          .map(({ duration }) => duration[0] * 1e3 + duration[1] / 1e6),
      ),
  };
}

function datadog(): Tracer {
  const dd = require('dd-trace').init({ dbmPropagationMode: 'full' });
  const finished: any[] = [];
  subscribe('apm:pg:query:finish', (query) => void finished.push(query));
  return {
    enable: () => dd.use('pg', true),
    disable: () => dd.use('pg', false),
    statements: () => finished.map((query) => query.originalText),
    longestWaitMs: () => Math.max(...finished.map((query) => query.poolWaitTime ?? 0)),
  };
}

async function main() {
  const tracing = tracer === 'dd-trace' ? datadog() : openTelemetry();
  const { Pool } = require('pg');
  const { withDeadline } = require('../../../core/src');
  const { deadlinePool } = require('../../src');

  if (order === 'after') tracing.disable();
  const pool = deadlinePool(new Pool({ host: '127.0.0.1', port, user: 'postgres', max: 1 }));
  await pool.query('SELECT 0');
  tracing.enable();

  const results = await withDeadline(10_000, async () => {
    const client = await pool.connect();
    const waiting = pool.query('SELECT $1::int AS waited', [2]);
    const config = { text: 'SELECT $1::int AS called', values: [1] };
    const first = await new Promise((resolve) =>
      client.query({ ...config, callback: (error: any, result: any) => resolve(error ?? result) }),
    );
    await sleep(300);
    client.release();
    return [first, await waiting].map((result: any) => result.rows ?? result.message);
  });

  let slow!: Promise<unknown>;
  await withDeadline(200, () => (slow = pool.query('SELECT pg_sleep(30)'))).catch(() => {});
  const code = await slow.catch((error) => error.code);
  await pool.end();

  const [statements, longestWaitMs] = [tracing.statements(), tracing.longestWaitMs()];
  console.log(JSON.stringify({ results, code, statements, longestWaitMs }));
}

void main();
