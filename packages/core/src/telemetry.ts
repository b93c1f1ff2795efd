// What an exporter of metrics needs from the core, beyond the public API.

export { defaultBudget } from './outbound/budget';
export { type Bottleneck, bottlenecks } from './queue/bottlenecks';
export { type Arrival, arrivals, type Completion, completions, listen } from './support/events';
export { checkOptions, FUNCTION, integerFrom, OBJECT, type Rules } from './support/options';
export { processWide } from './support/process-wide';
