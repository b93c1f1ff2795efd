import { get, type RequestOptions } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { now } from './protocol.ts';

/** One request, as its user saw it. */
export interface Visit {
  askedAt: number;
  /** When the user had an answer, or left without one. */
  goneAt: number;
  /** `undefined` if no answer came. */
  status: number | undefined;
}

/** Sends a GET, and hangs up if it is not answered within `patienceMs`. */
export function visit(url: string, patienceMs: number, options?: RequestOptions): Promise<Visit> {
  return new Promise((resolve) => {
    const askedAt = now();
    const leave = (status?: number): void => {
      clearTimeout(timer);
      resolve({ askedAt, goneAt: now(), status });
    };
    const request = get(url, options ?? {}, (response) => {
      response.resume().on('end', () => leave(response.statusCode));
    }).on('error', () => leave());
    const timer = setTimeout(() => {
      leave();
      request.destroy();
    }, patienceMs);
  });
}

/** Sends `count` users evenly over `overMs`. None waits for another, as in real traffic. */
export async function sendUsers(
  count: number,
  overMs: number,
  send: () => Promise<Visit>,
): Promise<Visit[]> {
  const startedAt = now();
  const visits: Promise<Visit>[] = [];
  while (visits.length < count) {
    const waitMs = startedAt + (visits.length * overMs) / count - now();
    if (waitMs > 0) await sleep(waitMs);
    visits.push(send());
  }
  return Promise.all(visits);
}
