import type { Counter, Histogram, Meter } from '@opentelemetry/api';
import type { TimeboundEvent } from '../../core/src';

/** Each counter's unit and description, by its name after `timebound.`. */
const COUNTERS = {
  'request.expired': ['{request}', 'Requests that ran out of time, on arrival or while running'],
  'request.shed': ['{request}', 'Requests that admission turned away under overload'],
  'request.disconnected': ['{request}', 'Requests whose caller left before the reply was complete'],
  'request.late_write': ['{request}', 'Requests whose handler wrote a reply after the 504'],
  'rejection.unhandled': ['{error}', 'Uncaught errors that were kept from ending the process'],
  'header.invalid': ['{header}', 'Deadline headers and markers that could not be read'],
  'header.untrusted': ['{header}', 'Deadline headers from outside, which were ignored'],
  'request.overran': ['{request}', 'Requests whose handler ended after its deadline'],
  'request.foreign_deadline': ['{request}', "Requests failed by another request's deadline"],
  'call.refused': ['{call}', 'Calls that were not sent, for lack of time or of a caller'],
  'call.expired': ['{call}', 'Calls that ran out of time after being sent'],
  'call.failed': ['{call}', 'Calls that were cancelled, or failed in a way not worth a retry'],
  'retry.sent': ['{attempt}', 'Retries that were sent'],
  'retry.refused': ['{call}', 'Calls that failed because a gate stopped their retry'],
  'hedge.sent': ['{attempt}', 'Backup attempts that were sent beside a slow one'],
  'door.limited': [
    '{route}',
    'Routes that were limited at the door, as they answered almost nobody',
  ],
  'door.lifted': ['{limit}', 'Limits at the door that were lifted'],
} as const;

type CounterName = keyof typeof COUNTERS;

/** The first bucket holds what was dead on arrival; up to 0.05, there is no time for a call. */
const TIME_LEFT_BUCKETS_S = [0, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60];

/** Those above 1 show by how much a limit is too short. */
const LIMIT_USED_BUCKETS = [0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 1, 1.25, 1.5, 2, 3, 5, 10];

/** The instruments that are written to as things happen. */
export interface Instruments {
  readonly counters: Readonly<Record<CounterName, Counter>>;
  readonly timeLeft: Histogram;
  readonly limitUsed: Histogram;
}

export function createInstruments(meter: Meter): Instruments {
  const counters = Object.entries(COUNTERS).map(([name, [unit, description]]) => [
    name,
    meter.createCounter(`timebound.${name}`, { unit, description }),
  ]);
  return {
    counters: Object.fromEntries(counters) as Instruments['counters'],
    timeLeft: meter.createHistogram('timebound.request.time_left', {
      unit: 's',
      description: 'The time that requests had left on arrival',
      advice: { explicitBucketBoundaries: TIME_LEFT_BUCKETS_S },
    }),
    limitUsed: meter.createHistogram('timebound.request.limit_used', {
      unit: '1',
      description:
        'The time that requests took until their handlers ended, as a share of the limit',
      advice: { explicitBucketBoundaries: LIMIT_USED_BUCKETS },
    }),
  };
}

/** The one counter that `event` adds to. */
export function counterOf(event: TimeboundEvent): CounterName {
  if (event.type === 'request.expired' && event.stage === 'queued') return 'request.shed';
  if (event.type === 'request.foreignDeadline') return 'request.foreign_deadline';
  return event.type === 'request.lateWrite' ? 'request.late_write' : event.type;
}
