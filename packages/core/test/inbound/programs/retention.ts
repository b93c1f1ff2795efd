// Prints which requests are still in memory, although a poller born in each holds its deadline.

import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { FRAMEWORKS, setLimit } from '../../support/frameworks';

const refs: [string, WeakRef<object>][] = [];
const deadlines: unknown[] = [];
let hangUp = () => {};

function poll(deadline: unknown) {
  deadlines.push(deadline);
  setInterval(() => {}, 1000).unref();
}

async function main() {
  for (const { name, app } of FRAMEWORKS) {
    const built = app().deadline({ limitMs: 60_000, streamLimitMs: 60_000 });
    const listener = built.handle(async ({ req, res, deadline }) => {
      for (const part of [req, res]) refs.push([`${name} ${req.url}`, new WeakRef(part)]);
      poll(deadline);
      void deadline.signal;
      if (req.url === '/ok') return 'ok';
      if (req.url === '/expire') return setLimit({ req, res }, 1);
      hangUp();
      await once(res, 'close');
      if (req.method === 'POST') return 'recorded';
    });
    const server = http.createServer(listener).listen(0, '127.0.0.1');
    await once(server, 'listening');
    const { port } = server.address() as AddressInfo;
    for (const route of ['POST /ok', 'POST /expire', 'GET /leave', 'POST /leave']) {
      const [method, path] = route.split(' ');
      const req = http.request({ host: '127.0.0.1', port, method, path, agent: false });
      hangUp = () => req.destroy();
      req.on('error', () => {}).end();
      req.on('response', (res) => res.resume());
      await new Promise((resolve) => req.on('close', resolve));
    }
    await once(server.close(), 'close');
  }
  // The work of a caller who has left is kept for a second.
  await sleep(1000);
  for (let round = 0; round < 3; round++) await sleep(20).then(() => gc!());
  const held = refs.filter(([, ref]) => ref.deref()).map(([name]) => name);
  console.log(JSON.stringify({ served: deadlines.length, held }));
}

void main();
