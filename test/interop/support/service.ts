import express from 'express';
import { deadline, type DeadlineOptions } from 'timebound/express';
import { serve } from '../../../packages/core/test/support/servers';

/** Serves `handler` on Express under a deadline, and returns the origin. */
export function service(handler: express.RequestHandler, options?: Partial<DeadlineOptions>) {
  const app = express().set('env', 'test');
  return serve(app.use(deadline({ limitMs: 10_000, ...options }), handler));
}

export const within = (ms: number) => ({ headers: { 'X-Timeout-Ms': `${ms}` } });

/** Time only shrinks on the way; a busy machine may take up to a second of it. */
export function expectAtMost(actualMs: unknown, mostMs: number) {
  expect(Number(actualMs)).toBeLessThanOrEqual(mostMs);
  expect(Number(actualMs)).toBeGreaterThan(mostMs - 1000);
}
