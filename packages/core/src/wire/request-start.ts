const STAMP = /^(?:t=)?(\d+(?:\.\d+)?)$/i;

/** No proxy queues a request for longer; such a stamp comes from a wrong clock. */
const MAX_QUEUED_MS = 60_000;

/** A proxy's arrival stamp in epoch milliseconds. Its size tells s, ms, µs and ns apart. */
export function parseRequestStart(text: string): number | undefined {
  const digits = STAMP.exec(text)?.[1];
  if (digits === undefined) return undefined;
  const stamp = Number(digits);
  if (stamp < 1e11) return stamp * 1000;
  if (stamp < 1e14) return stamp;
  return stamp < 1e17 ? stamp / 1e3 : stamp / 1e6;
}

/** How long the request has waited since `stampMs`; 0 for a future or implausible stamp. */
export function queuedMs(stampMs: number, epochMs: number): number {
  const ms = epochMs - stampMs;
  return ms > 0 && ms <= MAX_QUEUED_MS ? ms : 0;
}
