// Attempts go to the global `fetch` of the moment, so that mocks and tracers installed later see
// them. That global may be our own function, or wrap it, and the loop must not run inside itself.

import { AsyncLocalStorage } from 'node:async_hooks';
import { processWide, sharedKey } from '../../core/src/outbound';

type Input = string | URL | Request;
export type Fetch = (input: Input, init: RequestInit) => Promise<Response>;

/** On the `init` of a request that has been through the call loop already. */
const FORWARDED = sharedKey('fetch.forwarded');

/**
 * The URL being forwarded, for a wrapper that makes a new Request and so loses the mark. A store
 * costs nothing until it is used, which is only where `fetch` was replaced after set-up.
 */
const forwarding = processWide('fetch.forwarding', () => new AsyncLocalStorage<string>());

export function forwarder(fetchAtSetUp: Fetch, own: Fetch): Fetch {
  return (input, init) => {
    const marked = { ...init, [FORWARDED]: true };
    if (fetch === fetchAtSetUp || fetch === own) return fetchAtSetUp(input, marked);
    return forwarding.run(hrefOf(input), fetch, input, marked);
  };
}

export function isForwarded(input: Input, init: RequestInit | undefined): boolean {
  if (init && FORWARDED in init) return true;
  const href = forwarding.getStore();
  return href !== undefined && href === hrefOf(input);
}

/** A plain copy of `init`. Spreading would miss the members of a Request, which are inherited. */
export function membersOf(init: RequestInit): RequestInit {
  const members: Record<string, unknown> = {};
  for (const name in init) members[name] = init[name as keyof RequestInit];
  return members;
}

function hrefOf(input: Input): string {
  const text = typeof input === 'object' && 'url' in input ? input.url : String(input);
  return URL.parse(text)?.href ?? text;
}
