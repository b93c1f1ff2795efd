import type { MeterProvider } from '@opentelemetry/api';
import type { RetryBudget } from '../../core/src';
import {
  checkOptions,
  defaultBudget,
  FUNCTION,
  integerFrom,
  OBJECT,
  type Rules,
} from '../../core/src/telemetry';

/** Options of `instrument()`. */
export interface InstrumentOptions {
  /**
   * Where the metrics go.
   * @default the global provider, whenever it is registered
   */
  meterProvider?: MeterProvider;
  /**
   * Your own budgets, by the name to report them under. The process's is reported as `default`.
   * @default {}
   */
  budgets?: Readonly<Record<string, RetryBudget>>;
  /**
   * How many service names become labels. Those seen later are counted together as `_OTHER`.
   * @default 100
   */
  maxServices?: number;
  /**
   * How many route patterns become labels. Those seen later are counted together as `_OTHER`.
   * @default 200
   */
  maxRoutes?: number;
}

/** Options that have been checked and completed. */
export type Settings = Required<Omit<InstrumentOptions, 'meterProvider'>> & InstrumentOptions;

const RULES: Rules<InstrumentOptions> = {
  meterProvider: { expected: 'a MeterProvider', accepts: (value) => hasMethod(value, 'getMeter') },
  budgets: {
    expected: "an object of RetryBudgets under names other than 'default'",
    accepts: (value) =>
      OBJECT.accepts(value) &&
      !(Symbol.iterator in (value as object)) &&
      Object.entries(value as object).every(
        ([name, budget]) => name !== 'default' && hasMethod(budget, 'snapshot'),
      ),
  },
  maxServices: integerFrom(0),
  maxRoutes: integerFrom(0),
};

export function settingsOf(options: InstrumentOptions | undefined): Settings {
  const given = checkOptions('instrument()', options, RULES);
  const budgets = { default: defaultBudget, ...given.budgets };
  return { maxServices: 100, maxRoutes: 200, ...given, budgets };
}

function hasMethod(value: unknown, name: string): boolean {
  return FUNCTION.accepts((value as Record<string, unknown> | null | undefined)?.[name]);
}
