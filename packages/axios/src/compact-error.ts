// Inspected, an axios error runs to hundreds of lines that include the request's credentials, and
// Express 5 logs an escaped error that way. A caller must not be able to fill a log with them.

import { inspect } from 'node:util';
import type { AxiosError } from 'axios';
import { originOfCall } from './url';

/** Changes what loggers show of `error`, and nothing that code which reads it will find. */
export function logCompactly(error: Error): Error {
  // pino, which is Fastify's logger, copies whatever is enumerable.
  for (const key of ['config', 'request', 'response']) {
    if (Object.hasOwn(error, key)) Object.defineProperty(error, key, { enumerable: false });
  }
  return Object.defineProperty(error, inspect.custom, { value: summary, configurable: true });
}

function summary(this: AxiosError): Error {
  const { name, message, stack, code, status, config, cause } = this;
  const shown = new Error(message, cause && { cause });
  Object.defineProperties(shown, { name: { value: name }, stack: { value: stack } });
  const call = config && `${config.method?.toUpperCase()} ${originOfCall(config)}`;
  return Object.assign(shown, { code, status, call });
}
