const warned = new WeakSet<object>();

/** Warns once for each `subject`, such as a user's callback: its fault may recur on every request. */
export function warnOnce(subject: object, message: string, error?: unknown): void {
  if (warned.has(subject)) return;
  warned.add(subject);
  const detail = (error as Partial<Error> | undefined)?.stack;
  process.emitWarning(`timebound: ${message}`, { detail });
}
