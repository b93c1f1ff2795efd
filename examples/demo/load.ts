import { Agent } from 'node:http';
import { now } from './protocol.ts';
import { sendUsers, visit } from './user.ts';

export const OVERLOAD = 3;

const CAPACITY_MS = 800;
/** Enough users to keep the loop or the pool busy. */
const CAPACITY_USERS = 10;
const SETUP_PATIENCE_MS = 10_000;

/** How long users wait for an answer, and how long they keep coming. */
export interface Load {
  patienceMs: number;
  loadMs: number;
}

/** What came of an overload. */
export interface Outcome {
  loadMs: number;
  sent: number;
  /** When each answer that was in time came, from the first request on, until the load ended. */
  servedAtMs: number[];
}

/** The answers a second that users get who each ask again at once. */
export async function measureCapacity(url: string): Promise<number> {
  const startedAt = now();
  let served = 0;
  await times(CAPACITY_USERS, async () => {
    while (now() < startedAt + CAPACITY_MS) {
      if ((await visit(url, SETUP_PATIENCE_MS)).status === 200) served++;
    }
  });
  return (served * 1000) / (now() - startedAt);
}

/** Sends {@link OVERLOAD} times `capacity`. Users say how long they wait, and then hang up. */
export async function overload(
  url: URL,
  capacity: number,
  { patienceMs, loadMs }: Load,
): Promise<Outcome> {
  const perMs = (OVERLOAD * capacity) / 1000;
  const connections = Math.ceil(2 * perMs * patienceMs);
  const agent = new Agent({ keepAlive: true, maxFreeSockets: connections });
  await times(connections, () => visit(url.origin, SETUP_PATIENCE_MS, { agent }));

  const options = { agent, headers: { 'X-Timeout-Ms': patienceMs } };
  const sent = Math.round(perMs * loadMs);
  const startedAt = now();
  const visits = await sendUsers(sent, loadMs, () => visit(url.href, patienceMs, options));
  agent.destroy();
  const servedAtMs = visits
    .filter(({ status, askedAt, goneAt }) => status === 200 && goneAt - askedAt <= patienceMs)
    .map(({ goneAt }) => goneAt - startedAt);
  return { loadMs, sent, servedAtMs: servedAtMs.filter((atMs) => atMs < loadMs) };
}

function times(count: number, run: () => Promise<unknown>): Promise<unknown> {
  return Promise.all(Array.from({ length: count }, run));
}
