import { type Attributes, context, createContextKey, type Span, trace } from '@opentelemetry/api';
import type { SpentTime, TimeboundEvent } from '../../core/src';

/** The event's name says its type, and the span has its own rules on what to reveal of a URL. */
const LEFT_OUT = new Set(['type', 'path', 'routes']);

const RPC_METADATA = createContextKey('OpenTelemetry SDK Context Key RPC_METADATA');

/** Adds `event` to the span of the request or call that it is about. */
export function addSpanEvent(event: TimeboundEvent): void {
  openSpan()?.addEvent(`timebound.${snakeCase(event.type)}`, attributesOf('timebound', event));
}

/**
 * The instrumentations of Express and Koa give each middleware a span, and the one that is active in
 * `deadline()` may have ended, which drops its events. The HTTP instrumentation leaves the request's
 * own in the context, for `getRPCMetadata` of @opentelemetry/core. That is no peer of ours.
 */
function openSpan(): Span | undefined {
  const active = context.active();
  const served = active.getValue(RPC_METADATA) as { span?: Span } | undefined;
  return [trace.getSpan(active), served?.span].find((span) => span?.isRecording());
}

/** Attributes cannot nest, so the fields of an object get its name as a prefix. */
function attributesOf(prefix: string, fields: object): Attributes {
  const attributes: Attributes = {};
  for (const [field, value] of Object.entries(fields) as [string, unknown][]) {
    // OTLP's JSON has no number for an unlimited time.
    if (LEFT_OUT.has(field) || value === undefined || value === Infinity) continue;
    const key = `${prefix}.${snakeCase(field)}`;
    if (field === 'spent') attributes[key] = (value as SpentTime[]).map(describe);
    else if (field === 'error') attributes[key] = (value as Error).message;
    else if (typeof value === 'object')
      Object.assign(attributes, attributesOf(key, value as object));
    else attributes[key] = value;
  }
  return attributes;
}

function describe({ name, ms }: SpentTime): string {
  return `${name}: ${ms} ms`;
}

function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
}
