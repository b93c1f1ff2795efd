// Prints, for each client, how many finished deadlines its pooled connection keeps in memory.
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import axios from 'axios';
import { deadlineInterceptor } from '../../../../axios/src';
import { withDeadline } from '../../../src';
import { type Agents, createAgents } from '../../../src/net';
import { certificate } from '../../support/certificate';

const IDLE_MS = 30_000;

const intercepted = axios.create({ proxy: false });
intercepted.interceptors.request.use(deadlineInterceptor());

const clients: Record<string, (url: string, agents: Agents) => Promise<unknown>> = {
  node: (url, { httpAgent, httpsAgent }) =>
    once(
      url.startsWith('https')
        ? https.get(url, { agent: httpsAgent })
        : http.get(url, { agent: httpAgent }),
      'close',
    ),
  axios: (url, agents) => axios.get(url, { ...agents, proxy: false }),
  'axios with the interceptor': (url, agents) => intercepted.get(url, agents),
  'axios with a timeout': (url, agents) =>
    axios.get(url, { ...agents, proxy: false, timeout: IDLE_MS }),
  'axios without redirects': (url, agents) =>
    axios.get(url, { ...agents, proxy: false, timeout: IDLE_MS, maxRedirects: 0 }),
};

async function main() {
  const tls = await certificate();
  const app: http.RequestListener = (_req, res) => res.end('ok');
  const servers = { http: http.createServer(app), https: https.createServer(tls, app) };
  const results = [];
  for (const [scheme, server] of Object.entries(servers)) {
    server.keepAliveTimeout = 0;
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const url = `${scheme}://127.0.0.1:${(server.address() as AddressInfo).port}`;
    for (const [client, get] of Object.entries(clients)) {
      const agents = createAgents({ ca: tls.cert, idleMs: IDLE_MS, responseHeaderMs: 9000 });
      const deadlines: Array<WeakRef<object>> = [];
      for (let call = 0; call < 2; call++) {
        await withDeadline(9000, async (deadline) => {
          deadlines.push(new WeakRef(deadline));
          await get(url, agents);
        });
      }
      // Node's spare parser holds the last request that it served, whatever the agent.
      await get(url, createAgents({ ca: tls.cert, keepAlive: false }));
      await sleep(20);
      gc!();
      results.push({
        client: `${client} over ${scheme}`,
        pooled: Object.values(agents).flatMap((agent) => Object.values(agent.freeSockets)).length,
        retained: deadlines.filter((deadline) => deadline.deref()).length,
      });
    }
    server.close();
  }
  console.log(JSON.stringify(results));
}

void main();
