// What teams write for themselves when they want a deadline that travels.

import { AsyncLocalStorage } from 'node:async_hooks';
import type { IncomingMessage, ServerResponse } from 'node:http';

export interface Ambient {
  readonly endsAt: number;
  readonly signal: AbortSignal;
}

export const ambient = new AsyncLocalStorage<Ambient>();

export function runWithDeadline<Result>(
  req: IncomingMessage,
  res: ServerResponse,
  limitMs: number,
  next: () => Result,
): Result {
  const given = Number(req.headers['x-timeout-ms']);
  const ms = given > 0 ? Math.min(given, limitMs) : limitMs;
  const controller = new AbortController();
  const timer = setTimeout(() => {
    controller.abort();
    if (!res.headersSent) res.writeHead(504).end('Gateway Timeout');
  }, ms);
  res.on('close', () => {
    clearTimeout(timer);
    if (!res.writableEnded) controller.abort();
  });
  return ambient.run({ endsAt: Date.now() + ms, signal: controller.signal }, next);
}

/** The header and the signal for an outbound call. */
export function outboundLimit(): { header: string; signal: AbortSignal } | undefined {
  const deadline = ambient.getStore();
  if (!deadline) return undefined;
  const leftMs = Math.max(deadline.endsAt - Date.now() - 50, 1);
  const signal = AbortSignal.any([deadline.signal, AbortSignal.timeout(leftMs)]);
  return { header: String(leftMs), signal };
}

/** Runs `work` under a shorter deadline of its own, and does not wait for it past that. */
export function runWithin<Result>(ms: number, work: () => Promise<Result>): Promise<Result> {
  const outer = ambient.getStore();
  const controller = new AbortController();
  const endsAt = Math.min(Date.now() + ms, outer?.endsAt ?? Infinity);
  const signal = outer ? AbortSignal.any([outer.signal, controller.signal]) : controller.signal;
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      controller.abort();
      reject(new Error('Out of time'));
    }, endsAt - Date.now());
    void ambient
      .run({ endsAt, signal }, work)
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
  });
}
