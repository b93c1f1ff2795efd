// Holds many requests open, and says how many bytes of heap each takes.

import { setTimeout as sleep } from 'node:timers/promises';
import { MemoryServer } from '../lib/in-memory';
import { serveParent } from '../lib/worker';
import { listenerFor, type Service } from '../peers/inbound';

const PENDING = 20_000;
const BATCH = 200;

function heapUsed(): number {
  gc?.();
  return process.memoryUsage().heapUsed;
}

serveParent(async (service: Service) => {
  const releases: ((status: number) => void)[] = [];
  const server = new MemoryServer(
    listenerFor(service, () => new Promise((end) => releases.push(end))),
  );

  async function hold(count: number): Promise<void> {
    for (const target = releases.length + count; releases.length < target;) {
      const next = releases.length + BATCH;
      void server.send(BATCH, service.limitMs - (next % 1000));
      while (releases.length < next) await sleep(1);
    }
  }

  await hold(PENDING / 10);
  const before = heapUsed();
  await hold(PENDING);
  return { greeting: (heapUsed() - before) / PENDING, answer: (): number => releases.length };
});
