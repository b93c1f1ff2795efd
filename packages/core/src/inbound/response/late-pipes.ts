// Two kinds of code look at a response before they pipe into it and, if it is over, leave their source
// open for good. Each is told for a moment that it is not, so that it pipes and late-streams.ts can
// close the source.

import { subscribe } from 'node:diagnostics_channel';
import type { ServerResponse } from 'node:http';
import { pin } from '../../support/patch';
import { processWide } from '../../support/process-wide';

/**
 * `pipeline` reads `closed`, then `destroyed`, and throws if either is true. So the
 * first look at `closed` finds nothing, until the next tick. Code that polls gets the truth
 * from its second look on, and code that reads only `destroyed` always does.
 */
export function letPipelineStart(res: ServerResponse): void {
  if (!res.destroyed) return;
  let looked = false;
  let open = false;
  pin(res, 'closed', () => {
    if (!looked) process.nextTick(() => (open = false));
    open ||= !looked;
    looked = true;
    // Not `false`, which `finished` would believe. Given no boolean, it finds out for itself.
    return open ? undefined : true;
  });
  pin(res, 'destroyed', () => !open);
  res.on('pipe', () => process.nextTick(() => (looked = false)));
}

/** http-proxy reads `finished` when its upstream answers, and otherwise never frees that socket. */
export function letProxiesPipe(res: ServerResponse): void {
  const upstream = processWide('upstream', watchUpstream);
  pin(res, 'finished', () => !upstream.answering);
}

function watchUpstream(): { answering: boolean } {
  const upstream = { answering: false };
  // Published just before the 'response' event.
  subscribe('http.client.response.finish', () => {
    upstream.answering = true;
    process.nextTick(() => (upstream.answering = false));
  });
  return upstream;
}
