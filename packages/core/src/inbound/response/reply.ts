import {
  type IncomingMessage,
  STATUS_CODES,
  validateHeaderName,
  validateHeaderValue,
} from 'node:http';
import { type DeadlineExceededError, describeLimit } from '../../deadline/errors';
import { warnOnce } from '../../support/warn';
import type { Exchange } from '../exchange';
import type { DeadlineOptions, TimeoutReply } from '../options';
import { synchronous } from '../settings';
import { markersFor, serverTimingFor } from './markers';
import type { Reply } from './reply-types';

/** Why timebound answers: the request's time, an overloaded queue, or another request's deadline. */
export type Cause = 'deadline' | 'shed' | 'foreign';

const SHED = 'Deadline exceeded: too many requests are waiting';

/** Made once, since under overload most requests get it. */
const SHED_REPLY = defaultReply(SHED);

const FRAMING = /^(content-length|transfer-encoding|trailer|connection|keep-alive|upgrade)$/i;

/** timebound's reply to `request`, with its markers. */
export function replyFor(request: Exchange, cause: Cause): Reply {
  const reply = unmarkedReply(request, cause);
  // What was shed, or failed for another request's sake, may well succeed on another attempt.
  const markers = cause === 'deadline' ? markersFor(request, reply.status) : [];
  const limit = cause === 'deadline' ? request.scope.limit : undefined;
  const timing = serverTimingFor(request, reply.status, limit);
  return { ...reply, headers: [...reply.headers, ...markers, timing] };
}

function unmarkedReply({ req, scope }: Exchange, cause: Cause): Reply {
  if (cause === 'foreign') return defaultReply('Work shared with another request was stopped', 503);
  const { onTimeout } = scope.settings;
  const why = cause === 'shed' ? SHED : describeLimit(scope.limit);
  const detail = scope.caller.trusted ? why : 'Deadline exceeded';
  if (!onTimeout) return detail === SHED ? SHED_REPLY : defaultReply(detail);
  return customReply(onTimeout, req, scope.reason as DeadlineExceededError, detail);
}

function defaultReply(detail: string, status = 504): Reply {
  const problem = { type: 'about:blank', title: STATUS_CODES[status], status, detail };
  const headers = [['Content-Type', 'application/problem+json']] as const;
  return { status, headers, body: JSON.stringify(problem) };
}

/** The reply that `onTimeout` asks for, or the default if that cannot be had. */
function customReply(
  onTimeout: NonNullable<DeadlineOptions['onTimeout']>,
  req: IncomingMessage,
  error: DeadlineExceededError,
  detail: string,
): Reply {
  try {
    return complete(synchronous(onTimeout(req, error)) ?? {}, detail);
  } catch (fault) {
    warnOnce(onTimeout, 'onTimeout failed, so the default reply was sent', fault);
    return defaultReply(detail);
  }
}

function complete({ status = 504, headers = {}, body }: TimeoutReply, detail: string): Reply {
  if (!Number.isInteger(status) || status < 200 || status > 599) {
    throw new RangeError(`status must be an integer from 200 to 599, got ${status}`);
  }
  const base = body === undefined ? defaultReply(detail, status) : encode(body);
  const added = Object.entries(headers).flatMap(([name, value]) => {
    if (value === undefined || FRAMING.test(name)) return [];
    validateHeaderName(name);
    validateHeaderValue(name, String(value));
    return [[name, value] as const];
  });
  return { status, headers: [...base.headers, ...added], body: base.body };
}

function encode(body: unknown): Omit<Reply, 'status'> {
  const typed = (type: string): Reply['headers'] => [['Content-Type', type]];
  if (typeof body === 'string') return { headers: typed('text/plain; charset=utf-8'), body };
  if (ArrayBuffer.isView(body)) {
    const bytes = new Uint8Array(body.buffer, body.byteOffset, body.byteLength);
    return { headers: typed('application/octet-stream'), body: bytes };
  }
  return { headers: typed('application/json'), body: Buffer.from(JSON.stringify(body)) };
}
