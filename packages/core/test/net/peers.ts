import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { type Agents, type AgentsOptions, createAgents } from '../../src/net';
import { certificate } from '../support/certificate';
import { afterTest, serve } from '../support/servers';

/** Agents that trust the test certificate, and are destroyed when the test ends. */
export async function agentsWith(options: AgentsOptions = {}) {
  const agents = createAgents({ ca: (await certificate()).cert, ...options });
  afterTest(() => Object.values(agents).forEach((agent) => agent.destroy()));
  return agents;
}

/** A plain Node server that never closes an idle connection, and lists those that it accepts. */
export async function peer(scheme: string, app: http.RequestListener) {
  const server =
    scheme === 'https' ? https.createServer(await certificate(), app) : http.createServer(app);
  server.keepAliveTimeout = 0;
  const connections: net.Socket[] = [];
  server.on('connection', (socket) => connections.push(socket));
  return { server, connections, origin: await serve(server, scheme) };
}

/** Milliseconds, or a function that says when the wait is over, which no busy machine can bring forward. */
type Delay = number | (() => unknown);

function afterDelay(delay: Delay = 0, go: () => void) {
  const timer =
    typeof delay === 'number'
      ? setTimeout(go, delay)
      : setInterval(() => delay() && (clearInterval(timer), go()), 2);
  afterTest(() => clearTimeout(timer));
}

/** Relays to `origin`, but holds each of the first connections for its delay. */
export function delayedRelay(origin: string, ...delays: Delay[]) {
  const { protocol, port } = new URL(origin);
  const relay = net.createServer((socket) => {
    socket.on('error', () => {});
    afterDelay(delays.shift(), () => {
      const upstream = net.connect(+port, '127.0.0.1').on('error', () => {});
      socket.pipe(upstream).pipe(socket);
    });
  });
  return serve(relay, protocol.slice(0, -1));
}

/** A `lookup` that answers with loopback, but holds each of the first answers for its delay. */
export function delayedLookup(...delays: Delay[]): net.LookupFunction {
  return (_host, { all }, answer) => {
    afterDelay(delays.shift(), () =>
      answer(null, all ? [{ address: '127.0.0.1', family: 4 }] : '127.0.0.1', 4),
    );
  };
}

/** The origin under a name, so that connecting to it takes a lookup. */
export const named = (origin: string) => origin.replace('127.0.0.1', 'localhost');

export function request(url: string, agents: Agents, options: http.RequestOptions = {}) {
  return url.startsWith('https')
    ? https.request(url, { ...options, agent: agents.httpsAgent })
    : http.request(url, { ...options, agent: agents.httpAgent });
}

export async function bodyOf(req: http.ClientRequest) {
  const [res] = await once(req, 'response');
  return (await res.toArray()).join('');
}
