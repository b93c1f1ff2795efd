// Uses a server and its agents with long limits, closes the server, and must then end by itself.
import { once } from 'node:events';
import http from 'node:http';
import net, { type AddressInfo } from 'node:net';
import { createAgents, createServer } from '../../../src/net';

async function main() {
  const app: http.RequestListener = (req, res) => {
    if (req.url === '/') return void res.end();
    res.write('begun before close()');
    server.close(() => console.log('closed'));
    setTimeout(() => res.end(), 50);
  };
  const server = createServer(app, { readHeaderMs: 1000, readMs: 600_000, writeMs: 600_000 });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address() as AddressInfo;
  const limits = { connectMs: 600_000, responseHeaderMs: 600_000 };
  const target = { host: '127.0.0.1', port, agent: createAgents(limits).httpAgent };

  const silent = net.connect(port, '127.0.0.1').unref();
  await once(silent, 'connect');

  const neverConnects = { host: 'localhost', lookup: () => {} };
  const abandoned = http.get({ ...target, ...neverConnects });
  await once(abandoned, 'socket');
  await once(abandoned.destroy(), 'error');

  await once(http.get({ ...target, path: '/' }), 'close');
  await once(http.get({ ...target, path: '/close' }), 'close');
}

void main();
