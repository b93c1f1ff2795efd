import { spawn } from 'node:child_process';
import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import type { AddressInfo, Server } from 'node:net';
import { createInterface } from 'node:readline';
import tls from 'node:tls';
import { Redis } from 'ioredis';
import { certificate } from '../../../packages/core/test/support/certificate';
import { findProgram, freePort } from '../../../packages/core/test/support/programs';
import { afterTest, until } from '../../../packages/core/test/support/servers';
import { useMariadb } from '../../../packages/mysql2/test/support/mariadb';
import { usePostgres } from '../../../packages/pg/test/support/postgres';
import type { Addresses } from '../programs/drivers';

export type Backends = ReturnType<typeof useBackends>;

/** Runs a server for each driver, for the tests of one file. Each test starts with nothing written. */
export function useBackends() {
  const mariadb = useMariadb();
  const postgres = usePostgres();
  const stops: Array<() => unknown> = [];
  let redis: Redis;
  /** What has been written over HTTP and TLS. */
  let received: string[] = [];
  let held: Array<() => void> | undefined;

  /** A POST writes its path, as it arrives. The path `/never` is not answered. */
  function onRequest(req: any, res: any) {
    if (req.method === 'POST') received.push(req.url.slice(1));
    req.resume();
    if (req.url === '/never') return;
    const answer = () => res.end(req.url === '/large' ? Buffer.alloc(2 ** 20) : '');
    if (held) held.push(answer);
    else answer();
  }

  function onSocket(socket: tls.TLSSocket) {
    createInterface(socket)
      .on('error', () => {})
      .on('line', (line) => (line && received.push(line), socket.write('ok\n')));
  }

  async function listen(server: Server) {
    server.on('sessionError', () => {});
    await once(server.listen(0, '127.0.0.1'), 'listening');
    stops.push(() => server.close());
    return (server.address() as AddressInfo).port;
  }

  async function startRedis() {
    const port = await freePort();
    const args = ['--bind', '127.0.0.1', '--port', `${port}`, '--save', ''];
    const server = spawn(findProgram('redis-server'), args);
    const exited = once(server, 'exit');
    stops.push(() => (redis?.disconnect(), server.kill(), exited));
    let log = '';
    server.stdout.on('data', (chunk) => (log += chunk));
    await until(() => log.includes('Ready to accept connections'), 30_000);
    redis = new Redis(port, '127.0.0.1');
    return port;
  }

  const backends = {
    mariadb,
    postgres,
    addresses: undefined as unknown as Addresses,

    /** All that has been written, wherever it went, in alphabetical order. */
    async written(): Promise<string[]> {
      const all = [mariadb.notes(), postgres.notes(), redis.lrange('notes', 0, -1)];
      return [...(await Promise.all(all)).flat(), ...received].sort();
    },

    /** Keeps the SQL and HTTP servers from answering, until the result is called. */
    async stall() {
      held = [];
      await mariadb.observer.query('LOCK TABLES notes WRITE');
      await postgres.observer.query('BEGIN; LOCK TABLE notes');
      async function recover() {
        if (!held) return;
        held.forEach((answer) => answer());
        held = undefined;
        await mariadb.observer.query('UNLOCK TABLES');
        await postgres.observer.query('COMMIT');
      }
      afterTest(recover);
      return recover;
    },

    /** How many statements and requests a stall is holding up. */
    async stalled() {
      const locks = await postgres.observer.query('SELECT FROM pg_locks WHERE NOT granted');
      return held!.length + locks.rows.length + (await mariadb.count("state LIKE 'Waiting%lock'"));
    },
  };

  beforeAll(async () => {
    const pems = await certificate();
    backends.addresses = {
      mysql: mariadb.config,
      mysqlSocket: mariadb.socketPath,
      postgres: postgres.config,
      redisPort: await startRedis(),
      tls: { port: await listen(tls.createServer(pems, onSocket)), ca: pems.cert },
      http: `http://127.0.0.1:${await listen(http.createServer({ keepAliveTimeout: 0 }, onRequest))}`,
      http2: `http://127.0.0.1:${await listen(http2.createServer(onRequest))}`,
    };
  }, 60_000);

  beforeEach(() => ((received = []), redis.flushall()));

  afterAll(async () => {
    for (const stop of stops) await stop();
  });

  return backends;
}
