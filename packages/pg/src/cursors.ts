// What pg-cursor, and pg-query-stream on top of it, need from whoever closes their connection.

import type { PgClient, QueryConfig } from './internals';

interface Cursor {
  readonly text?: unknown;
  readonly state?: string;
  /** The callback of the read in flight. The state is 'idle' during the first one too. */
  readonly _cb?: unknown;
  readonly cursor?: Cursor;
}

/** A query stream keeps its text and its state in a cursor. Any other query has its own. */
export function cursorIn(query: QueryConfig): Cursor {
  return (query as Cursor).cursor ?? query;
}

/** Whether `query` is a cursor between two reads, when the server has nothing to cancel. */
export function isPausedCursor(query: QueryConfig): boolean {
  const { state, _cb } = cursorIn(query);
  return state === 'idle' && !_cb;
}

/**
 * `cursor.close()` waits for the server's ReadyForQuery even if the connection is gone, so the
 * `finally` of its reader would hang, and a query stream would never emit its error. This answers
 * for the server, once pg has failed the client's queries.
 */
export function letCursorsClose(client: PgClient): void {
  const { connection } = client;
  const answer = (): void => void connection.emit('readyForQuery', { status: 'I' });
  client.once('end', () => {
    connection.on('newListener', (event) => {
      if (event === 'readyForQuery') process.nextTick(answer);
    });
    answer();
  });
}
