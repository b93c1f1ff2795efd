import type { AxiosError, AxiosResponse } from 'axios';
import {
  type Failure,
  isFailureStatus,
  type ResponseHeaders,
  type Settled,
  unanswered,
} from '../../core/src/outbound';
import type { ConnectionFacts } from './connection';

/** The http adapter's words for a connection lost within the body; the second in older versions. */
const CUT_SHORT = /^(stream has been aborted|maxContentLength size of -1 exceeded)$/;

/** Reads an attempt's result by its status, whether `validateStatus` resolved or rejected it. */
export function failureOf(
  settled: Settled<AxiosResponse>,
  connectionOf: (error: Partial<AxiosError>) => ConnectionFacts,
): Failure | undefined {
  if (settled.kind === 'value') {
    const { status, headers } = settled.value;
    return isFailureStatus(status)
      ? { error: undefined, status, headers: plain(headers) }
      : undefined;
  }
  const { error } = settled;
  const details: Partial<AxiosError> = error ?? {};
  const { response } = details;
  if (response && !brokeOff(details, response)) {
    return { error, status: response.status, headers: plain(response.headers) };
  }
  return unanswered(error, { fault: faultOf(details), ...(!response && connectionOf(details)) });
}

export function isClientTimeout({ code, cause }: Partial<AxiosError>): boolean {
  // The fetch adapter gives its own timeout an AbortError as cause; a socket's has a code.
  const fromSocket = typeof Reflect.get(Object(cause) as object, 'code') === 'string';
  return (code === 'ECONNABORTED' || code === 'ETIMEDOUT') && !fromSocket;
}

function faultOf(error: Partial<AxiosError>): Failure['fault'] {
  if (isClientTimeout(error)) return 'timeout';
  // The fetch adapter says this of any failure, and the cause decides. A mock has no more to say.
  const bare = (error.cause ?? error).message === 'Network Error';
  return bare || CUT_SHORT.test(error.message ?? '') ? 'network' : undefined;
}

/** The http adapter attaches the response, without data, to the error of a body it could not read. */
function brokeOff({ cause, message = '' }: Partial<AxiosError>, response: object): boolean {
  return !('data' in response) && (cause !== undefined || CUT_SHORT.test(message));
}

function plain(headers: object | undefined): ResponseHeaders {
  return Object.fromEntries(
    Object.entries(headers ?? {}).map(([name, value]) => [name.toLowerCase(), String(value)]),
  );
}
