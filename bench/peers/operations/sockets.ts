// What it costs to have timebound count the writes of every `net.Socket`. These use real sockets on
// loopback. One process takes turns with and without the patch, so nothing else differs.

import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, connect, Socket } from 'node:net';
import { deadline } from 'timebound/http';
import { type Batch, fail, inTurn, LIMIT_MS, type Operation } from './operation';

const methods = (): object => ({
  _write: Reflect.get(Socket.prototype, '_write'),
  _writev: Reflect.get(Socket.prototype, '_writev'),
});

const nodesOwn = methods();
const listener = deadline({ limitMs: LIMIT_MS }, (_req, res) => res.end('ok'));
const patched = methods();
if (Object.values(patched).some((method) => Object.values(nodesOwn).includes(method))) {
  fail('There is no patch to measure');
}

function watchedOrNot(perTurn: number, open: (variant: string) => Promise<Batch>): Operation {
  let opened: Promise<Batch> | undefined;
  return {
    perTurn,
    async prepare(peer, variant): Promise<Batch> {
      const batch = await (opened ??= open(variant));
      return (count) => {
        Object.assign(Socket.prototype, peer === 'watched' ? patched : nodesOwn);
        return batch(count);
      };
    },
  };
}

/** The client is in this process too, so two writes are counted for each request. */
export const request = watchedOrNot(32, async () => {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = connect((server.address() as AddressInfo).port, '127.0.0.1').setNoDelay();
  let answered: (chunk: unknown) => void;
  client.on('data', (chunk) => answered(chunk));
  return inTurn(() => {
    client.write('GET / HTTP/1.1\r\nHost: bench\r\n\r\n');
    return new Promise((resolve) => (answered = resolve));
  });
});

export const redisCommand = watchedOrNot(32, async (port) => {
  const { Redis } = await import('ioredis');
  const redis = new Redis(Number(port), '127.0.0.1');
  return inTurn(() => redis.get('cart'));
});
