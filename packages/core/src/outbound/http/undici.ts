// fetch says nothing of its connections or of the redirects that it follows. undici, which is
// beneath it, tells both on its diagnostics channels, so they are read here for a failed call.

import { subscribe } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import { findCause } from '../../support/causes';
import { processWide } from '../../support/process-wide';
import { type Failure, isNetworkFault, type SocketPool } from '../rules/failure';

const SENT = Symbol('timebound.sent');

/** One request on the wire: the first of a fetch, or one that a redirect led to. */
interface Hop {
  readonly origin: string | URL;
  readonly path: string;
  readonly method: string;
  readonly upgrade: string | null;
  [SENT]?: { readonly connection: Connection; readonly reused: boolean };
}

interface Connection {
  readonly socket: WeakRef<Socket>;
  readonly origin: string;
  requests: number;
}

class Observer {
  private readonly connections = new Set<Connection>();
  private readonly bySocket = new WeakMap<Socket, Connection>();
  /** Not a `close` listener: under Jest each test file would add one, and Node would warn. */
  private readonly collected = new FinalizationRegistry((connection: Connection) =>
    this.connections.delete(connection),
  );
  /** One error fails all the requests that were waiting for a connection. */
  private readonly failed = new WeakMap<object, Hop[]>();

  constructor() {
    subscribe('undici:client:sendHeaders', (message) => this.onSend(message as never));
    subscribe('undici:request:trailers', (message) => this.onEnd(message as never));
    subscribe('undici:request:error', (message) => this.onEnd(message as never));
  }

  /** What is known of a fetch of `url` that has failed with `error`. */
  explain(
    error: unknown,
    method: string,
    url: URL | undefined,
  ): Pick<Failure, 'direct' | 'reusedFrom'> {
    const cause = findCause(error, (candidate) => this.failed.has(candidate));
    const hops = (cause && this.failed.get(cause)) ?? [];
    const isFirst = (hop: Hop): boolean =>
      hop.method.toUpperCase() === method &&
      destinationOf(hop) === url?.origin &&
      hop.path === url.pathname + url.search;
    const sent = hops[0]?.[SENT];
    return {
      direct: hops.length > 0 && hops.every(isFirst),
      reusedFrom: sent?.reused ? this.poolTo(sent.connection.origin) : undefined,
    };
  }

  private onSend({ request, socket }: { request: Hop; socket: Socket }): void {
    let connection = this.bySocket.get(socket);
    if (!connection) {
      connection = { socket: new WeakRef(socket), origin: destinationOf(request), requests: 0 };
      this.connections.add(connection);
      this.bySocket.set(socket, connection);
      this.collected.register(socket, connection);
    }
    // A WebSocket or a tunnel goes on using the connection after its request has ended.
    connection.requests += request.upgrade || request.method === 'CONNECT' ? Infinity : 1;
    request[SENT] = { connection, reused: socket.bytesRead > 0 };
  }

  private onEnd({ request, error }: { request: Hop; error?: unknown }): void {
    const sent = request[SENT];
    if (sent) sent.connection.requests--;
    // Not for an abort, whose reason may be shared by any number of requests and live for good.
    if (!isNetworkFault(error)) return;
    const hops = this.failed.get(error as object) ?? [];
    hops.push(request);
    this.failed.set(error as object, hops);
  }

  private poolTo(host: string): SocketPool {
    const closeIdle = (): void => {
      for (const { socket, origin, requests } of this.connections) {
        if (origin === host && requests === 0) socket.deref()?.destroy();
      }
    };
    return { owner: this, host, closeIdle };
  }
}

function destinationOf({ origin }: Hop): string {
  return typeof origin === 'string' ? origin : origin.origin;
}

/** Starts to observe, once per process. Call it before the first request. */
export function observeUndici(): Pick<Observer, 'explain'> {
  return processWide('undici', () => new Observer());
}
