// Whether a request comes from inside. A deadline header picks the moment at which work is given up,
// so by default nobody else's is heeded.

import type { IncomingHttpHeaders } from 'node:http';
import { isIP, type Socket } from 'node:net';

/** Loopback, private, link-local and shared addresses (100.64/10, where clusters put pods). */
const PRIVATE =
  /^(?:(?:::ffff:)?(?:127|10|192\.168|172\.(?:1[6-9]|2\d|3[01])|169\.254|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))\.|::1$|f[cd][\da-f]{2}:|fe[89ab][\da-f]:)/i;

/** An address in quotes, in brackets or with a port. */
const DECORATED = /^"?(?:\[(.*)\]|([\d.]+))(?::\w+)?"?$/;

const FORWARDED_FOR = /(?:^|[,;])\s*for\s*=([^,;]*)/gi;

/** Where proxies, ingresses and CDNs name the client. */
const CLIENT_HEADERS = new Set([
  'forwarded',
  'x-forwarded-for',
  'x-original-forwarded-for',
  'x-real-ip',
  'x-client-ip',
  'x-cluster-client-ip',
  'true-client-ip',
  'cf-connecting-ip',
  'cloudfront-viewer-address',
  'do-connecting-ip',
  'fastly-client-ip',
  'fly-client-ip',
  'x-appengine-user-ip',
  'x-azure-clientip',
  'x-envoy-external-address',
]);

/** A connection's peer never changes, so the verdict on it is kept there. */
const PRIVATE_PEER = Symbol('timebound.privatePeer');

type Peer = Partial<Socket> & { [PRIVATE_PEER]?: boolean };

export function isFromInside(socket: Peer | undefined, headers: IncomingHttpHeaders): boolean {
  if (socket && !(socket[PRIVATE_PEER] ??= isPrivatePeer(socket))) return false;
  for (const name in headers) {
    if (CLIENT_HEADERS.has(name) && !clientsIn(name, headers).every(isPrivateClient)) return false;
  }
  return true;
}

function isPrivatePeer(socket: Peer): boolean {
  const address = socket.remoteAddress;
  if (address) return PRIVATE.test(address);
  // A Unix socket has no address at either end. A TCP one loses its peer's when it is reset.
  return !socket.destroyed && !socket.localAddress;
}

function clientsIn(name: string, headers: IncomingHttpHeaders): string[] {
  const value = String(headers[name] ?? '');
  if (name !== 'forwarded') return value.split(',');
  return Array.from(value.matchAll(FORWARDED_FOR), ([, node]) => node as string);
}

function isPrivateClient(text: string): boolean {
  const node = text.trim();
  // nginx calls a client on a Unix socket `unix:`.
  if (node === '' || node === 'unix:') return true;
  const [, v6, v4] = DECORATED.exec(node) ?? [];
  const address = v6 ?? v4 ?? node;
  return isIP(address) !== 0 && PRIVATE.test(address);
}
