// A service that calls the one at `process.argv[2]`, with every default, and tells its parent its port.

import type { AddressInfo } from 'node:net';
import axios from 'axios';
import express from 'express';
import { deadlineInterceptor } from 'timebound/axios';
import { deadline } from 'timebound/express';

const client = axios.create({ baseURL: process.argv[2], validateStatus: null });
client.interceptors.request.use(deadlineInterceptor());

const app = express().use(deadline({ limitMs: 10_000 }), async (_req, res) => {
  res.status((await client.get('/')).status).json(process.pid);
});
const server = app.listen(0, '127.0.0.1', () =>
  process.send!((server.address() as AddressInfo).port),
);
process.on('disconnect', () => process.exit());
