import type { InternalAxiosRequestConfig } from 'axios';
import type { Stamp } from '../../core/src/outbound';

export type RequestHeaders = InternalAxiosRequestConfig['headers'];

const UNSENDABLE = /[^\t\x20-\x7e\x80-\xff]/g;

/** Far quicker than `new AxiosHeaders(headers)`, which checks each one again. */
export function copyOf(headers: RequestHeaders): RequestHeaders {
  const copy = Object.create(Object.getPrototypeOf(headers) as object) as RequestHeaders;
  return Object.assign(copy, headers);
}

export function restamp(headers: Record<string, unknown>, stamp: Stamp): void {
  for (const name of Object.keys(headers)) {
    if (stamp.replaces(name, headers[name])) Reflect.deleteProperty(headers, name);
  }
  Object.assign(headers, stamp.add);
}

/** A copy with the changes that `edit` makes. The rest stay in axios's form, such as `false`. */
export async function editedHeaders(
  headers: RequestHeaders,
  edit: (headers: Headers) => unknown,
): Promise<RequestHeaders> {
  const before = new Headers();
  for (const [name, value] of Object.entries(headers.toJSON(true))) {
    // axios leaves out what HTTP cannot carry, and sends HTTP/2's own headers. `Headers` would throw.
    if (!name.startsWith(':')) before.set(name, String(value).replace(UNSENDABLE, ''));
  }
  const after = new Headers(before);
  await edit(after);
  const edited = copyOf(headers);
  for (const [name] of before) if (!after.has(name)) edited.delete(name);
  for (const [name, value] of after) if (value !== before.get(name)) edited.set(name, value, true);
  return edited;
}
