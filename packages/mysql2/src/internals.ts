// mysql2 offers no way to cancel a query or to stop waiting for a connection, so this adapter relies on
// members that its types leave out. They are all listed here.

import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import type { Method } from '../../sql/src';

export interface MysqlError extends Error {
  readonly errno?: number;
  readonly code?: string;
  /** Whether the connection is lost with it. */
  readonly fatal?: boolean;
}

export type Row = Record<string, unknown>;

export type Callback = (error: MysqlError | null, ...results: unknown[]) => void;

/** One exchange with the server. It emits 'end' when that is over. */
export interface Command extends EventEmitter {
  /** Without one, it emits its rows and its error. */
  onResult?: Callback | undefined;
  /** The text of a query, or of an `execute`. */
  readonly sql?: string;
  /** The text of a `prepare`. */
  readonly query?: string;
  /** What a prepared statement's own `execute` runs. */
  readonly statement?: { readonly query: string };
  /** Of a `changeUser`. */
  readonly currentConfig?: object;
}

export interface Packet {
  reset(): void;
  peekByte(): number;
  skip(bytes: number): void;
  isEOF(): boolean;
  eofStatusFlags(): number;
  readLengthCodedNumber(): unknown;
  readInt16(): number;
}

export interface ConnectionConfig {
  readonly user?: string;
  readonly port: number;
  readonly socketPath?: string;
  /** A socket, or a function that makes one. */
  readonly stream?: unknown;
}

export interface MysqlConnection extends EventEmitter {
  readonly config: ConnectionConfig;
  readonly stream: Socket;
  /** The server's name for it. */
  readonly threadId: number;
  /** The command that has the connection. */
  readonly _command: Command | null | undefined;
  /** Those behind it. */
  readonly _commands: { shift(): Command | undefined };
  readonly _closing?: boolean;
  /** Every query passes through this. Closing the connection replaces it with the next. */
  addCommand(command: Command): Command;
  /** Fails a command, for the connection being closed. */
  _addCommandClosedState(command: { onResult?: Callback | undefined }): void;
  /** Feeds `_command`, and starts the next when that is over. */
  handlePacket(packet?: Packet): void;
  query(options: object, callback: Callback): unknown;
  execute: Method;
  resume(): void;
  end(callback: () => void): void;
  close(): void;
}

export interface PoolConnection extends MysqlConnection {
  /** `null` once the pool has dropped it. */
  readonly _pool: object | null;
  /** Says goodbye to the server, for the pool's `end`. */
  _realEnd: Method;
  release(): void;
  destroy(): void;
}

interface List<Item> {
  readonly length: number;
  get(index: number): Item;
}

export interface MysqlPool extends EventEmitter {
  readonly config: {
    readonly connectionLimit: number;
    readonly queueLimit: number;
    readonly waitForConnections: boolean;
  };
  readonly _closed: boolean;
  /** Newest last. */
  readonly _allConnections: List<PoolConnection>;
  readonly _freeConnections: List<PoolConnection>;
  /** The callbacks that wait. If a connection is lost, the first goes through `getConnection` again. */
  readonly _connectionQueue: List<object>;
  getConnection: Method;
  /** Also called for a connection that the pool has dropped. */
  releaseConnection: Method;
  query: Method;
  end: Method;
}
