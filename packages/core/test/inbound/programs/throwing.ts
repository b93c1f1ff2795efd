// A plain listener with a bug, and one request for it.

import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { deadline } from '../../../src/http';

const server = http.createServer(deadline({ limitMs: 60_000 }, () => JSON.parse('{')));
server.unref().listen(0, '127.0.0.1', () => {
  http.get(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
