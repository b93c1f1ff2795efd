// Fastify says on diagnostics channels when a route's handler starts, returns and settles. An
// `onRoute` wrapper would miss the routes that are declared before the plugin loads.

import { subscribe } from 'node:diagnostics_channel';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { runUnderOn } from '../../core/src/http';
import { Chain } from './chain';
import { filterLog } from './log';

interface HandlerCall {
  readonly request: FastifyRequest;
  readonly reply: FastifyReply;
  readonly async: boolean;
}

const CHANNEL = 'tracing:fastify.request.handler';

let following = false;

export function followHandlers(): void {
  if (following) return;
  following = true;
  // A hook may call `done` from work that another request began.
  runUnderOn(`${CHANNEL}:start`, ({ request }: HandlerCall) => request.raw);
  on('start', ({ reply }) => Chain.of(reply)?.onHandlerStart());
  on('end', ({ reply, async }) => async && Chain.of(reply)?.onHandlerPromise());
  on('asyncEnd', ({ reply }) => Chain.of(reply)?.onHandlerSettled());
  on('error', ({ reply }) => filterLog(reply));
}

function on(event: string, listener: (call: HandlerCall) => unknown): void {
  subscribe(`${CHANNEL}:${event}`, listener as (message: unknown) => void);
}
