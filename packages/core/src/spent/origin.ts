import type { ClientRequest } from 'node:http';

/** Calls mostly go where the last one went, and a new string would have to be hashed again too. */
let last = { protocol: '', host: '', hostHeader: undefined as unknown, origin: '' };
let lastOfUrl = 'http://localhost';

/** `undefined` if `url` cannot be parsed. */
export function originOfUrl(url: string): string | undefined {
  const isSame = url.startsWith(lastOfUrl) && (url[lastOfUrl.length] ?? '/') === '/';
  const origin = isSame ? lastOfUrl : URL.parse(url)?.origin;
  if (origin?.startsWith('http')) lastOfUrl = origin;
  return origin;
}

/**
 * Where a request of `node:http` is going. It keeps its port only in the `Host` header, which a
 * reverse proxy copies from its own caller, so nothing but digits is taken from there.
 */
export function originOfRequest(request: ClientRequest): string {
  const { protocol, host, path } = request;
  // A forward proxy is sent the whole URL.
  const proxied = path.startsWith('http') && originOfUrl(path);
  if (proxied) return proxied;
  const hostHeader = request.getHeader('host');
  if (hostHeader === last.hostHeader && host === last.host && protocol === last.protocol)
    return last.origin;
  const hostname = host.includes(':') ? `[${host}]` : host;
  const [, named, port] = /^(.*)(:\d{1,5})$/.exec(String(hostHeader)) ?? [];
  const origin = `${protocol}//${hostname}${named === hostname ? port : ''}`;
  last = { protocol, host, hostHeader, origin };
  return origin;
}
