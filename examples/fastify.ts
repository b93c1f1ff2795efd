// A Fastify service on fetch, with a limit per route, a fallback for a slow call, and a write that
// outlasts its deadline.
//
// Outside the clone, install timebound as its README says, copy this file to examples/, and run:
//
//   npm pkg set type=module
//   npm install fastify
//
// Start it:
//
//   node examples/fastify.ts
//
//   curl localhost:3000/products/tea
//   curl localhost:3000/products/slow                  # the fallback, within half a second
//   curl localhost:3000/products/tea/orders -X POST
//   curl localhost:3000/products/slow/orders -X POST   # 504, yet charged and recorded

import type { AddressInfo } from 'node:net';
import Fastify from 'fastify';
import { createServer, isDeadlineExceeded } from 'timebound';
import { deadline } from 'timebound/fastify';
import { deadlineFetch } from 'timebound/fetch';

interface Product {
  Params: { product: string };
}

const send = deadlineFetch();
let backendUrl: string;

async function backend(
  method: string,
  path: string,
  query: Record<string, string>,
): Promise<unknown> {
  const search = new URLSearchParams(query).toString();
  const reply = await send(`${backendUrl}${path}?${search}`, { method });
  if (!reply.ok) throw new Error(`${method} ${path} was answered ${reply.status}`);
  return reply.json();
}

const app = Fastify();
// Drop `trustHeader: false` where only your own services call, so that their deadlines count.
app.register(deadline, { limitMs: 1000, trustHeader: false });

app.get<Product>(
  '/products/:product',
  { config: { deadline: { limitMs: 500 } } },
  async (request) => {
    const { product } = request.params;
    try {
      return { product, related: await backend('GET', '/related', { product }) };
    } catch (error) {
      if (!isDeadlineExceeded(error)) throw error;
      // The call is given up a little before the deadline, which leaves time for this reply.
      return { product, related: [] };
    }
  },
);

app.post<Product>('/products/:product/orders', async (request, reply) => {
  const { product } = request.params;
  // Once the charge is sent, both are seen through, though the user may get a 504 meanwhile.
  await backend('POST', '/charges', { product });
  await backend('POST', '/records', { charged: product });
  return reply.code(201).send({ product });
});

// The rest lets this file run alone. Replace the stand-in with your own backend's URL.
const standIn = createServer((req, res) => {
  console.log(`backend: ${req.method} ${req.url}`);
  setTimeout(() => res.end('["teapot"]'), req.url?.endsWith('product=slow') ? 1500 : 10);
});

standIn.listen(0, '127.0.0.1', () => {
  backendUrl = `http://127.0.0.1:${(standIn.address() as AddressInfo).port}`;
  void app
    .listen({ port: Number(process.env.PORT ?? 3000), host: '127.0.0.1' })
    .then((origin) => console.log(`listening on ${origin}`));
});
