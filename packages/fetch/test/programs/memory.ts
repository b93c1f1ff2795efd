// Prints whether aborts reach a body across a garbage collection, and how much 20,000 calls under
// one signal leave on the heap.
import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import axios from 'axios';
import { deadlineInterceptor } from '../../../axios/src';
import { withDeadline } from '../../../core/src';
import { deadlineFetch } from '../../src';

const send = deadlineFetch();
const client = axios.create({ proxy: false });
client.interceptors.request.use(deadlineInterceptor());

async function heapUsed() {
  for (let pass = 0; pass < 3; pass++) {
    await sleep(10);
    gc!();
  }
  return process.memoryUsage().heapUsed;
}

async function isAborted(open: (signal: AbortSignal) => Promise<any>, byUser = true) {
  const controller = new AbortController();
  const reader = await open(controller.signal).then((body) => body.getReader());
  await reader.read();
  const next = reader.read().catch(() => true);
  await heapUsed();
  if (byUser) controller.abort();
  return Promise.race([next, sleep(3000, false, { ref: false })]);
}

async function main() {
  const warnings: string[] = [];
  process.on('warning', ({ message }) => warnings.push(message));
  const server = http.createServer((_req, res) => res.write('.'));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const body = (response: Response) => response.body;
  const put = { method: 'PUT', body: 'text' };
  const limited = { deadline: { timeoutMs: 700 } };
  const aborted = [
    await isAborted((signal) => send(url, { signal }).then(body)),
    await isAborted((signal) => send(new Request(url, { signal })).then(body)),
    await isAborted((signal) => send(new Request(url, { ...put, signal })).then(body)),
    await isAborted(() => send(url, limited).then(body), false),
    await isAborted(() => send(new Request(url, put), limited).then(body), false),
    await isAborted((signal) =>
      client
        .get(url, { signal, adapter: 'fetch', responseType: 'stream' })
        .then(({ data }) => data),
    ),
  ];
  server.close().closeAllConnections();

  const { signal } = new AbortController();
  globalThis.fetch = async () => new Response('ok');
  const adapter = async () => ({ status: 200 }) as any;
  const calls = async (count: number) => {
    for (let call = 0; call < count; call += 2) {
      await (await send(url, { signal })).text();
      await client.get(url, { signal, adapter });
    }
    return heapUsed();
  };
  const grownBytes = await withDeadline(50_000, async () => {
    const before = await calls(2000);
    return (await calls(20_000)) - before;
  });
  console.log(JSON.stringify({ aborted, grownBytes, warnings }));
}

void main();
