// A callee that serves first come, first served, and never notices that a caller has left.

import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { bulkhead, type BulkheadPolicy } from 'cockatiel';
import { serveParent } from '../lib/worker';

const workersByCaller = new Map<number, BulkheadPolicy>();

const server = createServer({ keepAliveTimeout: 60_000 }, (req, res) => {
  const query = new URLSearchParams(req.url?.slice('/?'.length));
  const read = (name: string): number => Number(query.get(name));
  const workers = workersByCaller.get(read('caller')) ?? bulkhead(read('workers'), Infinity);
  workersByCaller.set(read('caller'), workers);
  void workers
    .execute(() => sleep(Math.max(read('notBeforeMs') - Date.now(), 0) + read('ms')))
    .then(() => res.end());
});

serveParent(async () => {
  await once(server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }), 'listening');
  return { greeting: (server.address() as AddressInfo).port, answer: (): void => {} };
});
