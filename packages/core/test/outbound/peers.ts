import { execFile } from 'node:child_process';
import http from 'node:http';
import { promisify } from 'node:util';
import express from 'express';
import { deadline } from '../../../express/src';
import { RetryBudget } from '../../src';
import { serve } from '../support/servers';
import { pass } from '../support/steady-clock';

export type Step = number | ((res: http.ServerResponse, req: http.IncomingMessage) => unknown);

export const hang: Step = () => {};
export const reset: Step = (res) => res.destroy();
export const reply =
  (status: number, headers = {}): Step =>
  (res) =>
    res.writeHead(status, headers).end(`status ${status}`);
export const after =
  (ms: number, status: number): Step =>
  (res) =>
    pass(ms).then(() => res.writeHead(status).end(`status ${status}`));
export const redirect = (location: string, status = 307) => reply(status, { location });

/** Sends a byte every 20 ms, `count` times. */
export const drip =
  (count = Infinity, status = 200): Step =>
  (res) => {
    res.writeHead(status).write('.');
    const timer = setInterval(() => (--count > 0 ? res.write('.') : res.end()), 20);
    res.on('close', () => clearInterval(timer));
  };

/** A server that reads each request and answers it with the next step; the last one repeats. */
export async function callee(...steps: Step[]) {
  const seen: Array<{ method: string; headers: any; body: string; closed: boolean }> = [];
  const url = await serve((req, res) => {
    const request = { method: req.method!, headers: req.headers, body: '', closed: false };
    const step = steps[Math.min(seen.push(request), steps.length) - 1]!;
    res.on('close', () => (request.closed = true));
    req.on('data', (chunk) => (request.body += chunk));
    req.on('end', () => (typeof step === 'number' ? (reply(step) as any) : step)(res, req));
  });
  const header = (name: string) => seen.map(({ headers }) => headers[name]);
  return { url, seen, header, told: () => header('x-timeout-ms').map(Number) };
}

/** An Express service whose one route is `handler`. */
export function service(handler: express.RequestHandler, options: object = {}) {
  const app = express().set('env', 'test');
  return serve(app.use(deadline({ limitMs: 5000, ...options }), handler));
}

/** A request from outside, which no call loop touches. */
export function visit(url: string, options: http.RequestOptions = {}, body?: string) {
  return new Promise<{ status: number; headers: any; text: string }>((resolve, reject) => {
    const request = http.request(url, { agent: false, ...options }, (res) => {
      const { statusCode, headers } = res;
      res
        .toArray()
        .then((chunks) => resolve({ status: statusCode!, headers, text: chunks.join('') }), reject);
    });
    request.on('error', reject).end(body);
  });
}

/** Options under which a test waits for no backoff and shares no budget. */
export const brisk = () => ({
  backoff: { baseMs: 1 },
  budget: new RetryBudget({ minRetries: 1000 }),
});

/** Events in short, such as `retry.refused unsafe`. */
export const outline = (events: any[]) =>
  events
    .filter(({ type }) => !type.startsWith('request.'))
    .map(({ type, reason, limit }) => [type, reason ?? limit].join(' ').trim());

/** Runs a program with `gc()` at hand, and returns the JSON that it prints. */
export async function outputOf(program: string, ...programArgs: string[]) {
  const args = ['--expose-gc', '--require=tsx/cjs', program, ...programArgs];
  return JSON.parse(
    (await promisify(execFile)(process.execPath, args, { timeout: 55_000 })).stdout,
  );
}
