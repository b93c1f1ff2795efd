// A service whose `.catch()` expects only errors that have a response. It prints its origin.

import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import axios from 'axios';
import express from 'express';
import { deadlineInterceptor } from '../../../../axios/src';
import { deadline } from '../../../../express/src';
import { onEvent } from '../../../src';

const originOf = (server: http.Server) =>
  `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
const silent = http.createServer(() => {}).listen(0, '127.0.0.1');
const client = axios.create();
client.interceptors.request.use(deadlineInterceptor());
onEvent((event) => event.type === 'rejection.unhandled' && console.log(event.error.name));

const server = express()
  .use(deadline({ limitMs: 10_000 }))
  .get('/call', deadline({ limitMs: 1000 }), (_req, res) => {
    client.get(originOf(silent)).catch((error) => res.sendStatus(error.response.status));
  })
  .get('/indirect', deadline({ limitMs: 1000 }), (_req, res) => {
    const results = [client.get(originOf(silent)).catch(() => {}), once(res, 'close')];
    void Promise.all(results).then(([response]: any) => res.json(response.data));
  })
  .get('/bug', (req) => void Promise.resolve().then(() => (req as any).user.name))
  .listen(0, '127.0.0.1', () => console.log(originOf(server)));
