import { once } from 'node:events';
import type { RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createServer } from 'timebound';

/** Serves `app` on loopback while `use` runs. */
export async function withServer(
  app: (...args: Parameters<RequestListener>) => unknown,
  use: (origin: string) => Promise<void>,
): Promise<void> {
  const server = createServer(app).listen(0, '127.0.0.1');
  await once(server, 'listening');
  await use(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  server.close();
  server.closeAllConnections();
}
