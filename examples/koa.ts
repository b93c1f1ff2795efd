// A Koa service with a fallback for a slow call, and a write that outlasts its deadline.
//
// Outside the clone, install timebound as its README says, copy this file to examples/, and run:
//
//   npm pkg set type=module
//   npm install koa @koa/router axios
//
// Start it:
//
//   node examples/koa.ts
//
//   curl localhost:3000/products/tea
//   curl localhost:3000/products/slow                  # the fallback, within the second
//   curl localhost:3000/products/tea/orders -X POST
//   curl localhost:3000/products/slow/orders -X POST   # 504, yet charged and recorded

import type { AddressInfo, Server } from 'node:net';
import Router from '@koa/router';
import axios, { isAxiosError } from 'axios';
import Koa from 'koa';
import { createServer, isDeadlineExceeded } from 'timebound';
import { deadlineInterceptor } from 'timebound/axios';
import { deadline } from 'timebound/koa';

// A call gets what its request has left. `timeoutMs` also limits those made outside any deadline.
const backend = axios.create();
backend.interceptors.request.use(deadlineInterceptor({ timeoutMs: 5000 }));

const router = new Router();

router.get('/products/:product', async (ctx) => {
  const { product } = ctx.params;
  try {
    const { data } = await backend.get<string[]>('/related', { params: { product } });
    ctx.body = { product, related: data };
  } catch (error) {
    if (!isDeadlineExceeded(error)) throw error;
    // The call is given up a little before the deadline, which leaves time for this reply.
    ctx.body = { product, related: [] };
  }
});

router.post('/products/:product/orders', async (ctx) => {
  const { product } = ctx.params;
  // Once the charge is sent, both are seen through, though the user may get a 504 meanwhile.
  await backend.post('/charges', null, { params: { product } });
  await backend.post('/records', { product });
  ctx.status = 201;
  ctx.body = { product };
});

const app = new Koa();
// Drop `trustHeader: false` where only your own services call, so that their deadlines count.
app.use(deadline({ limitMs: 1000, trustHeader: false }));
// Koa would pass on the backend's status as its own.
app.use(async (ctx, next) => {
  try {
    await next();
  } catch (error) {
    if (!isAxiosError(error)) throw error;
    console.error(`A call failed: ${error.message}`);
    ctx.status = 502;
  }
});
app.use(router.routes());

// The rest lets this file run alone. Replace the stand-in with your own backend's `baseURL`.
const standIn = createServer((req, res) => {
  console.log(`backend: ${req.method} ${req.url}`);
  setTimeout(() => res.end('["teapot"]'), req.url?.endsWith('=slow') ? 1500 : 10);
});
const origin = (server: Server): string =>
  `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

standIn.listen(0, '127.0.0.1', () => {
  backend.defaults.baseURL = origin(standIn);
  const server = createServer(app.callback());
  server.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', () => {
    console.log(`listening on ${origin(server)}`);
  });
});
