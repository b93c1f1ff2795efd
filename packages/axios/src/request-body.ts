// axios leaves the body of an abandoned request open. So does the `destroy()` of a `form-data`,
// which forgets its parts without closing them; they are reached here through its own fields.

import { closeStream } from '../../core/src/outbound';

type Part = { source?: unknown } | null | undefined;

interface Form extends NodeJS.EventEmitter {
  _currentStream?: Part;
  _streams?: Part[];
}

export function closeRequestBody(body: unknown, reason: unknown): void {
  const form = body as Form | null | undefined;
  if (!Array.isArray(form?._streams)) return closeStream(body, reason);
  // The form repeats the errors of its parts.
  form.on('error', () => {});
  for (const part of [form._currentStream, ...form._streams]) closeStream(part?.source, reason);
}
