import type { OutgoingHttpHeader, OutgoingHttpHeaders } from 'node:http';

/** A name, and a value or `undefined` to remove it. */
export type Header = readonly [string, OutgoingHttpHeader | undefined];

/** A timeout response that has been validated. Its headers are applied over the handler's. */
export interface Reply {
  readonly status: number;
  readonly headers: readonly Header[];
  readonly body: string | Uint8Array;
}

/** A timeout response with all its headers, to be sent beside the handler's. */
export interface DetachedReply {
  readonly status: number;
  readonly headers: OutgoingHttpHeaders;
  readonly body: Reply['body'] | undefined;
}
