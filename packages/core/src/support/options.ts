import { inspect } from 'node:util';

/** What an option accepts, and how an error message says so. */
export interface Rule {
  readonly expected: string;
  readonly accepts: (value: unknown) => boolean;
  readonly required?: boolean;
}

export type Rules<Options> = { readonly [Name in keyof Options]-?: Rule };

export const LIMIT: Rule = {
  expected: 'a number of milliseconds above 0',
  accepts: (value) => typeof value === 'number' && value > 0,
};

export const DURATION: Rule = {
  expected: 'a finite number of milliseconds, 0 or more',
  accepts: (value) => Number.isFinite(value) && (value as number) >= 0,
};

export const BOOLEAN: Rule = {
  expected: 'a boolean',
  accepts: (value) => typeof value === 'boolean',
};

export const FUNCTION: Rule = {
  expected: 'a function',
  accepts: (value) => typeof value === 'function',
};

export const OBJECT: Rule = {
  expected: 'an object',
  accepts: (value) => typeof value === 'object' && value !== null && !Array.isArray(value),
};

export const NAME: Rule = {
  expected: 'a non-empty string',
  accepts: (value) => typeof value === 'string' && value !== '',
};

export const SIGNAL: Rule = {
  expected: 'an AbortSignal',
  accepts: (value) => value instanceof AbortSignal,
};

export function integerFrom(least: number): Rule {
  return {
    expected: `an integer of ${least} or more`,
    accepts: (value) => Number.isInteger(value) && (value as number) >= least,
  };
}

export function either(first: Rule, second: Rule): Rule {
  return {
    expected: `${first.expected} or ${second.expected}`,
    accepts: (value) => first.accepts(value) || second.accepts(value),
  };
}

export function required(rule: Rule): Rule {
  return { ...rule, required: true };
}

/** Throws a `TypeError` that names the function, the option and the value. */
export function checkValue(owner: string, name: string, value: unknown, rule: Rule): void {
  if (rule.accepts(value)) return;
  const shown = inspect(value, { depth: 0, maxStringLength: 80, breakLength: Infinity });
  throw new TypeError(`timebound: ${owner}: ${name} must be ${rule.expected}, got ${shown}`);
}

/**
 * Returns the options that were given a value, ready to be spread over defaults. An unknown name
 * is an error too: a misspelt limit would otherwise be no limit.
 */
export function checkOptions<Options extends object>(
  owner: string,
  options: Options | undefined = {} as Options,
  rules: Rules<Options>,
): Options {
  checkValue(owner, 'options', options, OBJECT);
  const known: Record<string, Rule> = rules;
  const given: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(options)) {
    const rule = Object.hasOwn(known, name) ? known[name] : undefined;
    if (value === undefined) continue;
    checkValue(owner, name, value, rule ?? unknownAmong(Object.keys(known)));
    given[name] = value;
  }
  for (const name in known) {
    const rule = known[name];
    if (rule?.required) checkValue(owner, name, given[name], rule);
  }
  return given as Options;
}

function unknownAmong(names: string[]): Rule {
  return { expected: `left out (the options are ${names.join(', ')})`, accepts: () => false };
}
