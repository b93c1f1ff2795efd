// A service on loopback, which does the work that each request's URL asks for.

import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep, setImmediate as turn } from 'node:timers/promises';
import { bulkhead } from 'cockatiel';
import type { CallOptions } from 'timebound/axios';
import { seeded } from '../lib/stats';
import { type Step, stepsOf } from '../lib/work';
import { serveParent } from '../lib/worker';
import type { Size } from '../peers/contenders';
import { DEPENDENCIES, type Dependency } from '../peers/dependencies';
import { listenerFor, type Service } from '../peers/inbound';
import type { OutboundPeer } from '../peers/outbound';

export interface ServiceConfig extends Service {
  readonly uses?: { readonly dependency: Dependency; readonly port: number } | undefined;
  /** Guards the work alone, so that a request with none never waits for it. */
  readonly bulkhead?: Size;
  /** Makes this a hop that passes each request on. */
  readonly next?: {
    readonly port: number;
    readonly peer: OutboundPeer;
    readonly options?: CallOptions;
  };
  /** The share of requests that hang for a second. */
  readonly hangShare?: number;
  /** A job that shares the process: it computes for `ms`, every `everyMs`. */
  readonly background?: { readonly ms: number; readonly everyMs: number };
}

/** Each is answered with the number of requests that have reached the server. */
export interface ServiceOrder {
  /** Blocks its event loop. */
  readonly blockMs?: number;
  /** Makes its dependency stand still. */
  readonly stallMs?: number;
  readonly status?: number;
}

const neverSet = new Int32Array(new SharedArrayBuffer(4));

/** Holds the event loop as computing does, but leaves the core to the clients. */
function compute(ms: number): void {
  Atomics.wait(neverSet, 0, 0, ms);
}

serveParent(async (config: ServiceConfig) => {
  const { peer, uses, bulkhead: size, next, hangShare = 0, background } = config;
  const use =
    uses && (await DEPENDENCIES[uses.dependency].connect(uses.port, peer === 'timebound'));
  const guard = size && bulkhead(size.slots, size.queue);
  const baseURL = `http://127.0.0.1:${next?.port}`;
  const get =
    next && (await import('../peers/outbound.js')).clientFor(next.peer, { baseURL }, next.options);
  const random = seeded(1);
  let status = 200;
  let received = 0;
  let stalledUntil = 0;

  async function work(steps: Step[]): Promise<void> {
    for (const { kind, ms, times } of steps) {
      const useOnce = (): unknown => use?.(ms, stalledUntil);
      if (kind === 'cpu') compute(ms);
      else if (kind === 'io') await sleep(ms);
      else await Promise.all(Array.from({ length: times }, useOnce));
    }
  }

  async function handle(req: IncomingMessage): Promise<number> {
    const path = req.url ?? '';
    if (get) return get(path).then(() => 200);
    if (req.method === 'POST') await json(req);
    if (status !== 200) return status;
    if (random() < hangShare) await sleep(1000);
    const steps = stepsOf(path);
    // Without the turn, a handler that only computes ends before the next is read: nothing queues.
    if (guard && steps.length > 0) await guard.execute(() => turn().then(() => work(steps)));
    else await work(steps);
    return 200;
  }

  const server = createServer({ keepAliveTimeout: 60_000 }, listenerFor(config, handle));
  server.on('request', () => received++);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  if (background) setInterval(() => compute(background.ms), background.everyMs);

  return {
    greeting: (server.address() as AddressInfo).port,
    answer(order: ServiceOrder): number {
      compute(order.blockMs ?? 0);
      if (order.stallMs) stalledUntil = Date.now() + order.stallMs;
      status = order.status ?? status;
      return received;
    },
  };
});
