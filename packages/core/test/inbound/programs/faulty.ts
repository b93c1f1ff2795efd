// Serves itself one request, whose handler has the fault that it is given. Then it exits with 0.

import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { currentDeadline, withDeadline } from '../../../src';
import { deadline } from '../../../src/http';

const timeOut = () => withDeadline(1, () => new Promise<never>(() => {}));
const bug = () => (undefined as any).name;

const faults: Record<
  string,
  (req: http.IncomingMessage, res: http.ServerResponse) => Promise<unknown>
> = {
  "reads the response of a step's timeout": () => timeOut().catch((error) => error.response.status),
  'sends the status that it has not found': (_req, res) =>
    timeOut().catch((error) => res.writeHead(error.response?.status)),
  'does not await a step that has a signal': () => {
    void withDeadline(1, () => sleep(20), { signal: new AbortController().signal });
    return sleep(20);
  },

  'rejects with an error of its own': () =>
    timeOut().catch(() => Promise.reject(new Error('ours'))),
  'throws from a callback': () => timeOut().catch(() => setImmediate(bug)),
  'has a bug after its reply': (_req, res) =>
    timeOut().catch(() => (res.end(), sleep(1).then(bug))),
  'has a bug after a 504 that failed none of its work': (req, res) => {
    const { signal } = currentDeadline()!;
    const told = once(signal, 'abort');
    void deadline({ limitMs: 1 }, () => {})(req, res);
    return told.then(bug);
  },
};

const listener = deadline({ limitMs: 60_000 }, (req, res) => {
  void faults[process.argv[2]!]!(req, res).finally(() => setTimeout(() => process.exit(0), 50));
});
const server = http.createServer(listener).listen(0, '127.0.0.1', () => {
  http.get(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
