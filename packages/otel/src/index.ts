import { type Meter, type MeterProvider, metrics } from '@opentelemetry/api';
import { onEvent } from '../../core/src';
import { arrivals, bottlenecks, completions, listen, processWide } from '../../core/src/telemetry';
import { BUDGET_GAUGES, observe, QUEUE_GAUGES } from './gauges';
import { counterOf, createInstruments, type Instruments } from './instruments';
import { Labels } from './labels';
import { type InstrumentOptions, type Settings, settingsOf } from './options';
import { addSpanEvent } from './span-events';

export type { InstrumentOptions };

/** The calls of `instrument()` that have not been undone. Only the last one records. */
const recorders = processWide('otel', (): object[] => []);

/**
 * Turns timebound's events into OpenTelemetry metrics, and into events on the active span. The SDK
 * may be registered before or after. Nothing is counted twice: a second call takes over from the
 * first, with its own options, until it is undone.
 *
 * @returns A function that undoes this call.
 * @example
 * instrument({ budgets: { payments: paymentsBudget } });
 */
export function instrument(options?: InstrumentOptions): () => void {
  if (!metrics)
    throw new TypeError(
      'timebound: instrument(): @opentelemetry/api must be version 1.3 or later, which has metrics',
    );
  const recorder = new Recorder(settingsOf(options));
  const { labels, isOn } = recorder;
  // A provider that throws does so here, before this call has taken over.
  recorder.connect();
  recorders.push(recorder);
  const unsubscribes = [
    onEvent((event) => {
      if (isOn()) recorder.connect().counters[counterOf(event)].add(1, labels.ofEvent(event));
    }),
    onEvent((event) => {
      if (isOn()) addSpanEvent(event);
    }),
    listen(arrivals, (arrival) => {
      if (!isOn()) return;
      const { timeLeft } = recorder.connect();
      // One unlimited request would make the histogram's sum infinite for good.
      if (arrival.remainingMs === Infinity) return;
      timeLeft.record(arrival.remainingMs / 1000, labels.ofRequest(arrival));
    }),
    listen(completions, (completion) => {
      const { elapsedMs, limitMs } = completion;
      if (!isOn() || limitMs === 0 || limitMs === Infinity) return;
      recorder.connect().limitUsed.record(elapsedMs / limitMs, labels.ofRequest(completion));
    }),
  ];
  return () => {
    if (recorders.includes(recorder)) recorders.splice(recorders.indexOf(recorder), 1);
    unsubscribes.forEach((unsubscribe) => unsubscribe());
    recorder.disconnect();
  };
}

/** The instruments of one call of `instrument()`, on whichever provider is current. */
class Recorder {
  readonly labels: Labels;
  private connected: { provider: MeterProvider; instruments: Instruments } | undefined;
  private stopObservers: (() => void)[] = [];

  constructor(private readonly settings: Settings) {
    this.labels = new Labels(settings);
  }

  readonly isOn = (): boolean => recorders.at(-1) === this;

  /**
   * Unlike a tracer, a meter that was taken before the SDK was registered stays a no-op. So the
   * provider is looked up for each measurement, and the instruments are made again if it is new.
   */
  connect(): Instruments {
    const provider = this.settings.meterProvider ?? metrics.getMeterProvider();
    if (this.connected?.provider !== provider) {
      const meter = provider.getMeter('timebound');
      this.disconnect();
      this.observe(meter);
      this.connected = { provider, instruments: createInstruments(meter) };
    }
    return this.connected.instruments;
  }

  disconnect(): void {
    this.stopObservers.splice(0).forEach((stop) => stop());
  }

  private observe(meter: Meter): void {
    const { labels, isOn, settings } = this;
    this.stopObservers = [
      observe(meter, BUDGET_GAUGES, isOn, () =>
        Object.entries(settings.budgets).flatMap(([name, budget]) =>
          budget.snapshot().map((use) => [labels.ofBudget(name, use), use] as const),
        ),
      ),
      observe(meter, QUEUE_GAUGES, isOn, () =>
        bottlenecks().map((each) => [labels.ofQueue(each), each]),
      ),
    ];
  }
}
