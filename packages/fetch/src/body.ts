import { types } from 'node:util';

type Body = RequestInit['body'];

/**
 * Takes the body out of `request` if it was made from a string, bytes, a Blob or a form.
 *
 * A Request shows every body as a stream, and a clone would buffer an endless one. But the Fetch
 * standard refuses a true stream in `no-cors` mode, and does so before it touches the body.
 */
export function bodyInMemory(request: Request): Promise<Blob> | undefined {
  const probe = {
    mode: 'no-cors',
    method: 'POST',
    cache: 'default',
    headers: {},
    signal: null,
  } as const;
  try {
    const body = new Request(request, probe).blob();
    // A refused call never asks for it.
    body.catch(() => {});
    return body;
  } catch {
    return undefined;
  }
}

/** A copy of a body that its owner can change, as it may once fetch has been called. */
export function snapshot(body: Body): Body {
  if (typeof body !== 'object' || body === null) return body;
  if (body instanceof URLSearchParams) return new URLSearchParams(body);
  if (Buffer.isBuffer(body)) return Buffer.from(body);
  if (types.isArrayBuffer(body)) return body.slice(0);
  if (ArrayBuffer.isView(body)) {
    return new Uint8Array(body.buffer, body.byteOffset, body.byteLength).slice();
  }
  if (!(body instanceof FormData)) return body;
  const form = new FormData();
  for (const [name, value] of body) form.append(name, value);
  return form;
}
