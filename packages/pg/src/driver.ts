import { errorMonitor } from 'node:events';
import { readsConnection } from '../../core/src/resource';
import {
  bindIfCallback,
  type Cancel,
  type CancelFate,
  type Driver,
  type Loan,
  type Method,
  methodUnder,
  POSTGRES,
  type Session,
} from '../../sql/src';
import { CancelRequest } from './cancel-request';
import { letCursorsClose } from './cursors';
import type { PgClient, QueryConfig, ServerMessage } from './internals';
import { type PgLink, type PgStatement, textOf, toStatement } from './statements';

const SERVICE = 'postgres';

/** @param stream The `stream` option of the clients, with which tunnels and connectors make sockets. */
export function postgres(stream?: unknown): Driver<PgClient> {
  const sessions = new WeakMap<PgClient, PgSession>();
  return {
    service: SERVICE,
    opening: (client) => readsConnection(client.connection.stream),
    adopt(client): Session {
      let session = sessions.get(client);
      if (!session) sessions.set(client, (session = new PgSession(client, stream)));
      return session;
    },
  };
}

class PgSession implements Session, PgLink {
  readonly service = SERVICE;
  readonly dialect = POSTGRES;
  readonly autocommits = true;
  readonly send: Method;
  loan: Loan | undefined;
  inTransaction = false;
  lost = false;
  /** Whether pg may hold statements in its own queue, such as those of a 'connect' listener. */
  private backlog = true;

  constructor(
    readonly connection: PgClient,
    private readonly stream: unknown,
  ) {
    const client = connection;
    readsConnection(client.connection.stream);
    this.send = methodUnder(client, 'query');
    client.query = (config, values, callback): unknown =>
      this.query(config as string | QueryConfig, values, callback);

    // Ahead of pg's listeners, which call the callback that may release the client.
    client.connection
      .prependListener('commandComplete', ({ text }: { text: string }) => {
        if (text === 'LISTEN') this.loan?.share();
      })
      .prependListener('portalSuspended', () => this.running?.onPause())
      .prependListener('notice', (notice: ServerMessage) => this.running?.onNotice(notice))
      .prependListener('errorMessage', (error: ServerMessage) => this.running?.onError(error))
      .prependListener('readyForQuery', ({ status }: { status: string }) => {
        this.inTransaction = status !== 'I';
        this.running?.onAnswered();
      });

    const onDrain = (): void => {
      this.backlog = false;
      this.loan?.advance();
    };
    const onLost = (): void => {
      this.lost = true;
      this.loan?.advance();
    };
    client.on('drain', onDrain).on('end', onLost).on(errorMonitor, onLost);
    // The pool hands out a new client just before pg marks it ready, and no 'drain' follows.
    process.nextTick(() => client.readyForQuery && onDrain());
  }

  get isReady(): boolean {
    return this.lost || (this.connection.readyForQuery === true && !this.backlog);
  }

  get pipelines(): boolean {
    return this.connection.pipeline === true;
  }

  cancel(onDone: (fate: CancelFate) => void): Cancel {
    return new CancelRequest(this.connection, this.stream, onDone);
  }

  /** Advisory locks outlast both a rollback and the failure of the statement that took them. */
  reset(onDone: (succeeded: boolean) => void): void {
    const sql = `${this.inTransaction ? 'ROLLBACK; ' : ''}SELECT pg_advisory_unlock_all()`;
    this.send(sql, (error: Error | null) => onDone(!error));
  }

  close(giveBack: () => void): void {
    const client = this.connection;
    letCursorsClose(client);
    const borrowers = client.listeners('error');
    giveBack();
    // The pool has just added a listener that would pass a last error of this connection on as the
    // pool's own, which ends the process.
    for (const listener of client.listeners('error')) {
      if (!borrowers.includes(listener)) client.removeListener('error', listener as Method);
    }
    client.on('error', () => {});
    // With this, pg reports no error for the end of its socket. It would wait for the reply to its
    // goodbye, from a server that may never send one.
    if (!client._ending) void client.end();
    client.connection.stream.destroy();
  }

  private get running(): PgStatement | undefined {
    return this.loan?.runningOn(this) as PgStatement | undefined;
  }

  private query(config: string | QueryConfig, values: unknown, callback: unknown): unknown {
    const { loan, connection } = this;
    // pg throws for a config that is missing.
    const isGiven = config !== null && config !== undefined;
    const issuer = isGiven ? loan?.issuerOf(textOf(config, connection), this) : undefined;
    if (!loan || !issuer) {
      this.backlog ||= !connection.readyForQuery;
      return this.send(config, bindIfCallback(values), bindIfCallback(callback));
    }
    const statement = toStatement(this, issuer, config, values, callback);
    loan.add(statement);
    return statement.result;
  }
}
