// A request that cancels `retry()` with a deadline error of its own making, and handles the failure.

import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { DeadlineExceededError, retry, withDeadline } from '../../../src';
import { deadline } from '../../../src/http';

const never = () => new Promise<never>(() => {});

const server = http.createServer(
  deadline({ limitMs: 60_000 }, async (_req, res) => {
    const controller = new AbortController();
    const careless = () => (void withDeadline(60_000, never), never());
    const options = { service: 'queue', retryOn: () => false, signal: controller.signal };
    const call = retry(careless, options).catch(() => 'fallback');
    controller.abort(new DeadlineExceededError('out of patience'));
    res.end(await call);
  }),
);

server.listen(0, '127.0.0.1', () => {
  const { port } = server.address() as AddressInfo;
  http.get({ host: '127.0.0.1', port, agent: false }, (res) => {
    res.on('end', () => server.close()).pipe(process.stdout);
  });
});
