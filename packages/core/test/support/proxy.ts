import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { readsConnection } from '../../src/resource';
import { certificate } from './certificate';
import { afterTest, serve } from './servers';

/**
 * An HTTPS server, and a proxy whose tunnels all lead to it.
 *
 * @param failures The results of the first CONNECT requests: a status, or a closed connection.
 */
export async function startProxiedServer(failures: Array<number | 'close'> = []) {
  const { key, cert } = await certificate();
  const methods: string[] = [];
  const server = https.createServer({ key, cert }, (req, res) => {
    methods.push(req.method!);
    req.resume().on('end', () => res.end('ok'));
  });
  const origin = await serve(server, 'https');
  let connectCount = 0;
  const proxy = http.createServer().on('connect', (_req, socket) => {
    socket.on('error', () => {});
    const failure = failures[connectCount++];
    if (failure) return socket.end(failure === 'close' ? '' : `HTTP/1.1 ${failure} No\r\n\r\n`);
    const upstream = net.connect(Number(new URL(origin).port), '127.0.0.1').on('error', () => {});
    afterTest(() => upstream.destroy());
    // The proxy is another process in production, so its traffic is no evidence of a write.
    [socket, upstream].forEach(readsConnection);
    socket.write('HTTP/1.1 200 Connection Established\r\n\r\n');
    socket.pipe(upstream).pipe(socket);
  });
  const proxyOrigin = await serve(proxy);
  const agent = new https.Agent({ ca: cert, proxyEnv: { HTTPS_PROXY: proxyOrigin } } as object);
  afterTest(() => agent.destroy());
  return { origin, proxyOrigin, cert, agent, methods, getConnectCount: () => connectCount };
}
