// What is asked of the server itself, and how to read the answers.

import type { Callback, MysqlConnection, Packet } from './internals';

/** The options by which a user's config could change the shape of our rows. */
const PLAIN_ROWS = { rowsAsArray: false, nestTables: false, typeCast: asText };

function asText(field: { string(): string | null }): string | null {
  return field.string();
}

export function ask(connection: MysqlConnection, sql: string, done: Callback): void {
  connection.query({ sql, ...PLAIN_ROWS }, done);
}

/**
 * Tells one server from another behind the same address. `SHOW`, since ProxySQL stops sharing a
 * connection that has read an `@@variable`.
 */
export const IDENTIFY = "SHOW VARIABLES WHERE Variable_name IN ('hostname', 'port', 'server_id')";

export function identityIn(rows: unknown): string {
  return JSON.stringify(rows ?? null);
}

const OK = 0;

export const IN_TRANSACTION = 1;
export const AUTOCOMMIT = 2;

/** The flags in the last packet of an answer. An error has none. */
export function statusIn(packet: Packet): number | undefined {
  packet.reset();
  if (packet.isEOF()) return packet.eofStatusFlags();
  if (packet.peekByte() !== OK) return undefined;
  packet.skip(1);
  // The number of rows, and the last id.
  packet.readLengthCodedNumber();
  packet.readLengthCodedNumber();
  return packet.readInt16();
}
