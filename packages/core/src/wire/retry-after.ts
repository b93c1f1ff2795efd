const SECONDS = /^\d+(\.\d+)?$/;
const TIME_OF_DAY = /\d:\d\d:\d\d/;
const ZONE = /(GMT|UTC?|Z|[+-]\d\d:?\d\d)$/i;

/** The wait that a `Retry-After` header asks for, or `undefined` if it is absent or unreadable. */
export function parseRetryAfter(header: string | undefined, epochMs: number): number | undefined {
  const text = header?.trim() ?? '';
  const repeats = text.split(',').map((part) => part.trim());
  if (repeats.every((part) => SECONDS.test(part))) {
    return repeats.reduce((longest, part) => Math.max(longest, Number(part) * 1000), 0);
  }
  // `Date.parse` finds a date in almost anything, and reads HTTP's zoneless form as local time.
  if (!TIME_OF_DAY.test(text)) return undefined;
  const at = Date.parse(ZONE.test(text) ? text : `${text} GMT`);
  return Number.isNaN(at) ? undefined : Math.max(at - epochMs, 0);
}
