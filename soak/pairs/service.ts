// A service on plain mysql2, with the two lines and the usual way of shutting down.

import type { IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { createPool } from 'mysql2';
import { currentDeadline, onEvent } from 'timebound';
import { deadlineFetch } from 'timebound/fetch';
import { FRAMEWORKS } from '../../test/drivers/programs/frameworks';
import { LIMIT_MS, type Pair, pairFor } from '../plan';
import type { PairsMessage, PairsSetup } from '../protocol';

const POOL_SIZE = 8;

const setup = JSON.parse(process.argv[2] as string) as PairsSetup;
const pool = createPool({ ...setup.database, connectionLimit: POOL_SIZE });
const send = deadlineFetch();
let closing = false;

function tell(message: PairsMessage): void {
  process.send?.(message);
}

function pairOf(req: IncomingMessage): Pair {
  return pairFor(setup.seed, Number(req.url?.slice(1)));
}

/** Fastify's hooks end at the 504, so a write that must be followed up belongs in its handler. */
function ordersInMiddleware(pair: Pair): boolean {
  return pair.inMiddleware && setup.framework !== 'Fastify';
}

/** Writes the order, and runs `next` as the driver hands the answer on. */
function order({ id, orderBy, orderMs }: Pair, next: () => Promise<void>): Promise<void> {
  const sql = `INSERT INTO orders SELECT ${id} FROM (SELECT SLEEP(${orderMs / 1000})) pause`;
  if (orderBy === 'promise') return pool.promise().query(sql).then(next);
  return new Promise((resolve, reject) => {
    pool.query(sql, (error) => (error ? reject(error) : resolve(next())));
  });
}

async function pay(req: IncomingMessage, { id, workMs, paymentBy }: Pair): Promise<void> {
  await sleep(workMs);
  if (currentDeadline()?.expired) tell({ saw: 'payment after the deadline' });
  if (req.socket.destroyed) tell({ saw: 'payment after a hang-up' });
  if (closing) tell({ saw: 'payment during a shutdown' });
  if (paymentBy === 'mysql2') await pool.promise().query(`INSERT INTO payments VALUES (${id})`);
  else await send(`http://127.0.0.1:${setup.storePort}/?ms=0&id=${id}&write=0`, { method: 'POST' });
}

async function main(): Promise<void> {
  const { server, close } = await FRAMEWORKS[setup.framework]({
    options: { ...setup.overrides, limitMs: LIMIT_MS },
    async middleware(req): Promise<void> {
      const pair = pairOf(req);
      if (ordersInMiddleware(pair)) await order(pair, () => Promise.resolve());
    },
    handler(req): Promise<void> {
      const pair = pairOf(req);
      return ordersInMiddleware(pair) ? pay(req, pair) : order(pair, () => pay(req, pair));
    },
  });

  onEvent((event) => {
    if (event.type === 'request.expired') tell({ saw: `${event.type}: ${event.stage}` });
    else if (event.type === 'door.limited') tell({ saw: event.type });
  });
  pool.on('enqueue', () => tell({ saw: 'wait for a connection' }));
  process.on('disconnect', () => process.exit(1));
  process.once('SIGTERM', () => {
    closing = true;
    void close().then(() => {
      // A handler that was not waited for now fails. The run finds that as a torn pair, not a crash.
      process.on('unhandledRejection', () => {});
      pool.end(() => process.exit(0));
    });
  });
  tell({ port: (server.address() as AddressInfo).port });
}

void main();
