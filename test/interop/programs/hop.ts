// A service that passes every request on, and prints its port. The arguments are the next service's
// origin, the checkout whose client it uses, and those whose middleware it mounts.

import { once } from 'node:events';
import { createRequire } from 'node:module';
import net, { type AddressInfo } from 'node:net';
import path from 'node:path';
import axios from 'axios';
import express from 'express';

const [baseURL, clientRoot, ...middlewareRoots] = process.argv.slice(2);
const from = (root: string) => createRequire(path.join(root, 'package.json'));

const client = axios.create({ baseURL, proxy: false });
client.interceptors.request.use(from(clientRoot)('timebound/axios').deadlineInterceptor());

const app = express();
for (const root of middlewareRoots) {
  app.use(from(root)('timebound/express').deadline({ limitMs: 10_000 }));
}
app.post('/order', async (_req, res) => {
  await client.post('/charge');
  await client.post('/record');
  res.end();
});
// Each writes in a way that timebound cannot see, and goes on to its calls after its deadline.
const store = net.createServer((socket) => socket.resume()).listen(0, '127.0.0.1');
app.all(['/assumed', '/marked'], async (req, res) => {
  if (req.path === '/marked') from(clientRoot)('timebound').markWrite();
  else net.connect((store.address() as AddressInfo).port, '127.0.0.1').end('INSERT');
  await once((req as any).deadline.signal, 'abort');
  await client.get('/charge');
  await client.post('/record');
  res.end();
});
app.use(async ({ method, url }, res) => {
  // `/next/order` reaches the next service as `/order`.
  res.send((await client({ method, url: url.replace(/^\/next/, '') })).data);
});

const server = app.listen(0, '127.0.0.1', () =>
  console.log((server.address() as AddressInfo).port),
);
