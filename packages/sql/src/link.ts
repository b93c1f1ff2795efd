import type { EventEmitter } from 'node:events';
import type { Dialect } from './text/dialect';
import type { Standing } from './text/effect';

/** How long the server gets to say what became of a statement that is stopped, or to reset. */
export const ANSWER_MS = 1000;

/** What became of one request to cancel. */
export type CancelFate =
  /** It never reached the server, or was turned down. */
  | 'failed'
  /** The server has acted on it, so it can hit no later statement. */
  | 'spent'
  /** It has left, and nothing says where it is. */
  | 'unconfirmed';

/** One request to cancel, on its way. */
export interface Cancel {
  /** Whether it has left, and so may reach the server. */
  readonly sent: boolean;
  /** Takes it back. It is called only while `sent` is false. */
  withdraw(): void;
}

/** What a driver says of one of its connections, and does to it. */
export interface Link extends Standing {
  /** The name in events, and in a request's account of its time. */
  readonly service: string;
  readonly dialect: Dialect;
  /** The driver's own object, which borrowers are given. */
  readonly connection: EventEmitter;
  /** Whether the connection is gone. */
  readonly lost: boolean;
  /** Whether the server has nothing more to say about what it was sent, or never will. */
  readonly isReady: boolean;
  /** Whether the driver sends statements without waiting for the answer to the one before. */
  readonly pipelines: boolean;

  /** Asks the server to cancel whatever the connection is running. `onDone` is called later. */
  cancel(onDone: (fate: CancelFate) => void): Cancel;
  /** Rolls back, and frees what a statement that `locks` has taken. */
  reset(onDone: (succeeded: boolean) => void): void;
  /** Only a server on which it can be turned off needs this. */
  resumeAutocommit?(): void;
  /** Closes the connection, with no error event. @param giveBack Makes the pool drop it. */
  close(giveBack: () => void): void;
}
