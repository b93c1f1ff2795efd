// pg offers no way to cancel a query or to stop waiting for a connection, so this adapter relies on
// members that pg's types leave out. They are all listed here, and the tests run on both the oldest
// and the newest pg of the peer range.

import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import type { ConnectionOptions } from 'node:tls';
import type { Answer, Method, Release } from '../../sql/src';

export type Callback = (error: Error | null | undefined, ...results: unknown[]) => void;

/** One who waits for a connection. */
export interface PendingItem {
  readonly callback: Answer<PgClient>;
}

export interface PgPool {
  readonly Client?: { readonly prototype: object };
  readonly options: { readonly max: number; readonly stream?: unknown };
  readonly idleCount: number;
  readonly waitingCount: number;
  readonly _clients: PgClient[];
  /** Oldest first. */
  readonly _pendingQueue: PendingItem[];
  /** Serves the first of them, if there is a connection or room for one. */
  _pulseQueue(): void;
  /** Adds a client to `_clients`, and connects it. */
  newClient: Method;
  connect: Method;
  query: Method;
}

export interface PgClient extends EventEmitter {
  readonly connection: PgConnection;
  readonly host: string;
  readonly port: number;
  readonly ssl: boolean | ConnectionOptions;
  readonly sslNegotiation?: 'postgres' | 'direct';
  readonly pipeline?: boolean;
  readonly processID: number;
  readonly secretKey: number;
  /** Whether the server has answered everything that it was sent. */
  readonly readyForQuery?: boolean;
  readonly _ending: boolean;
  query: Method;
  release: Release;
  end(): Promise<void>;
}

export interface PgConnection extends EventEmitter {
  readonly stream: Socket;
  /** The text of each named statement, by its name. */
  readonly parsedStatements: Record<string, string | undefined>;
  connect(portOrPath: number | string, host?: string): void;
  requestSsl(): void;
  cancel(processID: number, secretKey: number): void;
}

/** An error or a notice from the server. */
export interface ServerMessage {
  readonly code?: string;
  /** The function in PostgreSQL's source that raised it. Unlike the text, it is not translated. */
  readonly routine?: string;
}

/** The first argument of `client.query`, if it is not a string. */
export interface QueryConfig {
  readonly text?: unknown;
  readonly name?: string;
  readonly submit?: unknown;
  readonly callback?: unknown;
}

/** A query that speaks the protocol itself: a cursor, a query stream, a COPY stream, `pg.Query`. */
export interface Submittable {
  submit(connection: PgConnection): unknown;
  handleError(error: Error, connection: PgConnection): void;
  callback?: Callback;
}
