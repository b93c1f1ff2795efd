// Listens, prints its port and never accepts, so that connects hang once its backlog is full.
import { writeSync } from 'node:fs';
import net, { type AddressInfo } from 'node:net';

const server = net.createServer().listen({ host: '127.0.0.1', port: 0, backlog: 1 }, () => {
  writeSync(1, String((server.address() as AddressInfo).port));
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20_000);
  process.exit();
});
