// What clients send, and when.

import { setTimeout as sleep } from 'node:timers/promises';
import { Client, type ClientOptions } from './client';
import { seeded } from './stats';

export interface Shot {
  readonly atMs: number;
  readonly path: string;
}

export interface Result extends Shot {
  /** 0 if nothing came in time. */
  readonly status: number;
  readonly latencyMs: number;
}

/** The path, which says what work to do, for a number from 0 to 1. */
export type PickPath = (random: number) => string;

/** Sends a client's requests, from `startedAt` on. */
export type Load = (client: Client, startedAt: number) => Promise<Result[]>;

export function always(path: string): PickPath {
  return () => path;
}

/** `rare` for `share` of the requests, and `usual` for the others. */
export function mix(share: number, rare: string, usual: string): PickPath {
  return (random) => (random < share ? rare : usual);
}

/** Poisson arrivals, each on a path that `pick` draws. */
export function schedule(
  perSecond: number,
  durationMs: number,
  seed: number,
  pick: PickPath,
): Shot[] {
  const random = seeded(seed);
  const shots: Shot[] = [];
  for (let atMs = 0; atMs < durationMs; atMs -= (Math.log(random()) * 1000) / perSecond) {
    shots.push({ atMs, path: pick(random()) });
  }
  return shots;
}

export function burst(count: number, atMs: number, path: string): Shot[] {
  return Array.from({ length: count }, () => ({ atMs, path }));
}

export function delayed(byMs: number, shots: readonly Shot[]): Shot[] {
  return shots.map(({ atMs, path }) => ({ atMs: atMs + byMs, path }));
}

async function until(time: number): Promise<void> {
  const earlyMs = time - performance.now();
  if (earlyMs > 0) await sleep(earlyMs);
}

/** A request is timed from when it was due, so a client that falls behind hides nothing. */
async function fire(client: Client, shot: Shot, startedAt: number): Promise<Result> {
  const status = await client.send(shot.path);
  const latencyMs = performance.now() - startedAt - shot.atMs;
  return { ...shot, status: latencyMs <= client.options.waitMs ? status : 0, latencyMs };
}

/** Requests leave on their schedule, whatever the server does. */
export function openLoop(shots: readonly Shot[]): Load {
  return async (client, startedAt) => {
    const results: Promise<Result>[] = [];
    for (const shot of shots) {
      await until(startedAt + shot.atMs);
      results.push(fire(client, shot, startedAt));
    }
    return Promise.all(results);
  };
}

interface Crowd {
  readonly users: number;
  readonly pick: PickPath;
  readonly fromMs?: number;
  readonly toMs: number;
  /** The least time between two requests of a user, who would spin on a quick refusal. */
  readonly everyMs?: number;
}

/** Each user waits for an answer, and then asks again. */
export function closedLoop({ users, pick, fromMs = 0, toMs, everyMs = 0 }: Crowd): Load {
  return async (client, startedAt) => {
    const results: Result[] = [];
    let sent = 0;
    const user = async (_: unknown, index: number): Promise<void> => {
      let atMs = fromMs + (everyMs * index) / users;
      while (atMs < toMs) {
        await until(startedAt + atMs);
        // Evenly spread rather than drawn, so that a short run has the right mix of routes.
        const path = pick((++sent * 0.618_033_988_75) % 1);
        results.push(await fire(client, { atMs, path }, startedAt));
        atMs = Math.max(atMs + everyMs, performance.now() - startedAt);
      }
    };
    await Promise.all(Array.from({ length: users }, user));
    return results;
  };
}

/** One kind of client, and what it sends. */
export interface Traffic extends ClientOptions {
  readonly load: Load;
}

/** Opens every client's connections, waits for `onReady`, and then starts them all together. */
export async function play(all: readonly Traffic[], onReady?: () => unknown): Promise<Result[][]> {
  const clients = await Promise.all(all.map((traffic) => Client.open(traffic)));
  await sleep(50);
  await onReady?.();
  const startedAt = performance.now();
  try {
    return await Promise.all(all.map(({ load }, i) => load(clients[i] as Client, startedAt)));
  } finally {
    for (const client of clients) client.close();
  }
}
