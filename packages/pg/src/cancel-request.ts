// Closing a connection does not stop its query; only a CancelRequest on another connection does.
// pg's `Client.cancel` sends one without TLS and with no listener for its errors, and looks the host
// up again, which may name another server. So it is sent here, on pg's own `Connection`.

import { isIP } from 'node:net';
import { readsConnection } from '../../core/src/resource';
import type { Cancel, CancelFate } from '../../sql/src';
import type { PgClient, PgConnection } from './internals';

/**
 * When to hang up on a request that nobody takes. PgBouncer 1.18 exits if a client hangs up on one
 * that it is still passing on, so this is twice the time after which PostgreSQL would hang up.
 */
const HANG_UP_MS = 120_000;

/** Asks the server to cancel whatever `client` is running. It answers only by closing the socket. */
export class CancelRequest implements Cancel {
  sent = false;
  private readonly connection: PgConnection;

  /** @param stream The pool's `stream` option, with which tunnels and connectors make sockets. */
  constructor(client: PgClient, stream: unknown, onDone: (fate: CancelFate) => void) {
    const { host, port, ssl, sslNegotiation } = client;
    const Connection = client.connection.constructor as new (config: object) => PgConnection;
    const connection = new Connection({ ssl: ssl && tlsOptions(client), sslNegotiation, stream });
    this.connection = connection;
    readsConnection(connection.stream);
    const hangUp = (): void => void connection.stream.destroy();
    const timer = setTimeout(hangUp, HANG_UP_MS).unref();

    connection.on('error', hangUp);
    connection.once('end', () => {
      clearTimeout(timer);
      // A proxy may close the socket before it has passed the request on.
      onDone(this.sent ? 'unconfirmed' : 'failed');
    });
    connection.once(ssl ? 'sslconnect' : 'connect', () => {
      this.sent = true;
      connection.cancel(client.processID, client.secretKey);
    });
    if (ssl && sslNegotiation !== 'direct') {
      connection.once('connect', () => connection.requestSsl());
    }

    if (host.startsWith('/')) connection.connect(`${host}/.s.PGSQL.${port}`);
    else connection.connect(port, stream ? host : (client.connection.stream.remoteAddress ?? host));
  }

  withdraw(): void {
    this.connection.stream.destroy();
  }
}

/** We dial an address, so the name to verify goes in the options. pg hides `key` from a spread. */
function tlsOptions({ host, ssl }: PgClient): object {
  const options = typeof ssl === 'object' ? { ...ssl, key: ssl.key } : {};
  return isIP(host) ? options : { ...options, servername: host };
}
