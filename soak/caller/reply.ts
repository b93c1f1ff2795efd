// A strict reader of raw replies. An HTTP client would hide the surplus bytes that we look for.

export interface Reply {
  readonly status: number;
  /** The header lines, in lower case. */
  readonly head: string;
  readonly complete: boolean;
  /** Bytes that cannot be part of this reply. */
  readonly surplus: string;
}

/** Reads all the bytes received since a request was sent; `undefined` until the head is whole. */
export function readReply(bytes: string): Reply | undefined {
  const bodyAt = bytes.indexOf('\r\n\r\n') + 4;
  if (bodyAt < 4) return undefined;
  const head = bytes.slice(0, bodyAt).toLowerCase();
  const status = Number(/^http\/1\.1 (\d{3}) /.exec(head)?.[1]);
  if (!status) return { status, head, complete: false, surplus: bytes };

  const body = bytes.slice(bodyAt);
  const length = Number(header(head, 'content-length'));
  const rest = Number.isNaN(length)
    ? afterChunks(body)
    : { complete: body.length >= length, surplus: body.slice(length) };
  return { status, head, ...rest };
}

export function header(head: string, name: string): string | undefined {
  return head.split(`\r\n${name}: `)[1]?.split('\r\n')[0];
}

function afterChunks(body: string): Pick<Reply, 'complete' | 'surplus'> {
  const sizeLine = /^([\da-f]+)\r\n/i.exec(body);
  if (!sizeLine) return { complete: false, surplus: body.includes('\r\n') ? body : '' };
  const size = parseInt(sizeLine[1] as string, 16);
  const end = sizeLine[0].length + size + 2;
  if (size > 0) return afterChunks(body.slice(end));
  return { complete: body.length >= end, surplus: body.slice(end) };
}
