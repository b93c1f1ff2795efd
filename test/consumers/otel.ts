import { ok, rejects } from 'node:assert';
import { createNoopMeter, metrics } from '@opentelemetry/api';
import { retry } from 'timebound';
import { instrument } from 'timebound/otel';

const counted: string[] = [];
const meter = createNoopMeter();
meter.createCounter = (name) => ({ add: () => void counted.push(name) });
metrics.setGlobalMeterProvider({ getMeter: () => meter });

const stop: () => void = instrument();
const failing = retry(() => Promise.reject(new Error('Down')), {
  service: 'queue',
  retryOn: () => true,
});

void rejects(failing, /Down/).then(() => {
  stop();
  ok(counted.length > 0);
  console.log('ok');
});
