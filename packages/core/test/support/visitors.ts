import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { afterTest, sleep } from './servers';

/** Sends a request's head. The caller writes the body and ends or destroys `req`. */
export function begin(url: string, options: http.RequestOptions = {}) {
  const startedAt = performance.now();
  const req = http.request(url, { agent: new http.Agent({ keepAlive: true }), ...options });
  afterTest(() => req.destroy());
  req.flushHeaders();
  const reply = new Promise<{
    status: number;
    headers: http.IncomingHttpHeaders;
    text: string;
    /** Whether the body arrived to its end. */
    complete: boolean;
    ms: number;
  }>((resolve, reject) => {
    req.on('error', reject).on('response', (res) => {
      let text = '';
      req.off('error', reject).on('error', () => {});
      res.on('data', (chunk) => (text += chunk));
      res.on('close', () => {
        const { statusCode, headers, complete } = res;
        const ms = performance.now() - startedAt;
        resolve({ status: statusCode!, headers, text, complete, ms });
      });
    });
  });
  // A test that hangs up does not wait for the reply.
  reply.catch(() => {});
  return { req, reply };
}

/** Sends a request without a body, on a kept-alive connection of its own unless given an agent. */
export function visit(url: string, options: http.RequestOptions = {}) {
  const { req, reply } = begin(url, options);
  req.end();
  return reply;
}

/** Sends a GET for each path at once, on one connection. */
export async function pipelined(origin: string, paths: string[]) {
  const socket = net.connect(Number(new URL(origin).port), '127.0.0.1');
  afterTest(() => socket.destroy());
  await once(socket, 'connect');
  let text = '';
  socket.on('data', (chunk) => (text += chunk)).on('error', () => {});
  socket.write(paths.map((path) => `GET ${path} HTTP/1.1\r\nHost: test\r\n\r\n`).join(''));
  const statuses = () => [...text.matchAll(/HTTP\/1\.1 (\d+)/g)].map((match) => Number(match[1]));
  return { socket, statuses };
}

/** Opens a connection for each message and sends all in one tick, so they arrive in one turn. */
export async function sendAtOnce(origin: string, messages: string[]) {
  const clients = messages.map(() => {
    const socket = net.connect(Number(new URL(origin).port), '127.0.0.1').setEncoding('utf8');
    const client = { socket, received: '' };
    socket.on('data', (chunk) => (client.received += chunk)).on('error', () => {});
    afterTest(() => socket.destroy());
    return client;
  });
  await Promise.all(clients.map(({ socket }) => once(socket, 'connect')));
  await sleep(50);
  clients.forEach(({ socket }, i) => socket.write(messages[i]!));
  return clients;
}
