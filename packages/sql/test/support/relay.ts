import { once } from 'node:events';
import net from 'node:net';
import { readsConnection } from '../../../core/src/resource';
import { serve } from '../../../core/test/support/servers';

const CANCEL_REQUEST = 80877102;

const isCancelRequest = (chunk: Buffer) =>
  chunk.length >= 8 && chunk.readInt32BE(4) === CANCEL_REQUEST;
const isKill = (chunk: Buffer) => chunk.includes('KILL QUERY ');

/** The same cancel, for a connection that does not exist. */
function misdirected(chunk: Buffer) {
  return isKill(chunk) ? chunk.fill('0', chunk.lastIndexOf(' ') + 1) : chunk.fill(0, 12);
}

/** A TCP relay in front of PostgreSQL or MariaDB, whose traffic a test can hold up. */
export async function relayTo(port: number) {
  const sessions = new Set<{ client: net.Socket; server: net.Socket }>();
  const held: Array<() => Promise<unknown>> = [];
  const relay = {
    port: 0,
    /** Where new connections go. */
    target: port,
    /** The cancels seen in plain text. */
    cancels: 0,
    /** The most connections that were open at once. */
    peak: 0,
    /**
     * What becomes of a cancel. The server turns one down after `refuse`. `hold` keeps one until
     * `passCancels`, and `acknowledge` also closes its socket at once, as some poolers do.
     */
    onCancel: 'pass' as 'pass' | 'drop' | 'refuse' | 'hold' | 'acknowledge',
    /** Resolves once the server has taken those that were kept. */
    passCancels: () => Promise.all(held.splice(0).map((pass) => pass())),
    // These apply to the connections that are open now.
    holdQueries: () => sessions.forEach(({ client }) => client.pause()),
    isHoldingQuery: () => [...sessions].some(({ client }) => client.readableLength > 0),
    holdAnswers: () => sessions.forEach(({ server }) => server.pause()),
    resume: () => sessions.forEach(({ client, server }) => (client.resume(), server.resume())),
    reset: () => sessions.forEach(({ client }) => client.resetAndDestroy()),
  };

  const listener = net.createServer({ noDelay: true }, (client) => {
    const server = net.connect({ port: relay.target, host: '127.0.0.1', noDelay: true });
    // A real proxy is another process, whose bytes would make no write assumed in this one.
    readsConnection(server);
    readsConnection(client);
    const session = { client, server };
    relay.peak = Math.max(relay.peak, sessions.add(session).size);
    let isHeld = false;
    server.on('error', () => {}).on('close', () => client.end());
    server.on('data', (chunk) => client.writable && client.write(chunk));
    client.on('error', () => {});
    client.on('close', () => (sessions.delete(session), isHeld || server.end()));
    client.on('data', (chunk: Buffer) => {
      if (!isCancelRequest(chunk) && !isKill(chunk)) return server.write(chunk);
      relay.cancels++;
      if (relay.onCancel === 'pass') return server.write(chunk);
      if (relay.onCancel === 'refuse') return server.write(misdirected(chunk));
      if (relay.onCancel === 'drop') return client.destroy();
      isHeld = true;
      if (relay.onCancel === 'acknowledge') client.end();
      held.push(() => once(server.end(chunk), 'close'));
    });
  });
  relay.port = Number(new URL(await serve(listener)).port);
  return relay;
}
