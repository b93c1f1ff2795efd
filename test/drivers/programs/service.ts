// A service that takes the steps of each request from its URL. It has a process to itself, since
// what timebound assumes of a request depends on all that its process sends.

// Drivers are loaded on demand, and some file systems count an access time's update as a disk write.
import '../../support/ignore-disk-writes';

import { EventEmitter, once } from 'node:events';
import { appendFile } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { promisify } from 'node:util';
import { type Addresses, type Driver, type DriverName, DRIVERS } from './drivers';
import { type FrameworkName, FRAMEWORKS } from './frameworks';

export interface Setup {
  framework: FrameworkName;
  /** Those of `deadline()`. With none, timebound is never loaded. */
  options: object | undefined;
  addresses: Addresses;
  /** The drivers that connect before timebound is loaded. */
  early: DriverName[];
}

export type Step = {
  [Name in keyof typeof STEPS]: [Name, ...Parameters<(typeof STEPS)[Name]>];
}[keyof typeof STEPS];

export interface Script {
  id: number;
  middleware: Step[];
  handler: Step[];
}

const { framework, options, addresses, early }: Setup = JSON.parse(process.argv[2]!);
const drivers = new Map<DriverName, Driver>();
const driver = (name: DriverName) => drivers.get(name)!;
const tell = (message: object) => void process.send!(message);
const orders = new EventEmitter().setMaxListeners(0);
let closing = false;
let send = fetch;
let wrappedPool: any;

const STEPS = {
  /** Makes a new client, which connects. */
  async open(name: DriverName) {
    await drivers.get(name)?.end();
    drivers.set(name, DRIVERS[name](addresses));
    await STEPS.read(name);
  },
  read: (name: DriverName): Promise<unknown> => promisify(driver(name).read)(),
  write: (name: DriverName, text: string) => driver(name).write(text),
  download: (name: DriverName) => driver(name).download!(),
  /** Goes on until the test says that it is done. */
  work: () => (tell({ working: true }), once(orders, 'resume')),
  /** A call that obeys the deadline. */
  async call(method: string, path: string) {
    await (await send(`${addresses.http}/${path}`, { method })).text();
  },
  plainFetch: async (path: string) => (await fetch(`${addresses.http}/${path}`)).text(),
  callFromCallback: (name: DriverName, method: string, path: string): Promise<unknown> =>
    new Promise((resolve) => driver(name).read(() => resolve(STEPS.call(method, path)))),
  /** Reads without a pause, from now until the service is told to end. */
  chatter(name: DriverName) {
    const again = () => closing || driver(name).read(() => setTimeout(again, 5));
    again();
  },
  log() {
    console.log('to standard output');
    console.error('to standard error');
  },
  markWrite: () => options && require('timebound').markWrite(),
  append: (file: string, text: string) => appendFile(file, text),
  /** Makes a new `deadlinePool`, which has yet to connect. */
  async wrapPool() {
    await wrappedPool?.end();
    const pool = new (require('pg').Pool)({ ...addresses.postgres, idleTimeoutMillis: 0 });
    wrappedPool = require('timebound/pg').deadlinePool(pool);
  },
  queryWrappedPool: (sql: string) => wrappedPool.query(sql),
};

async function run(steps: Step[]) {
  for (const [name, ...args] of steps) await (STEPS[name] as any)(...args);
}

function part(name: 'middleware' | 'handler') {
  return async (req: IncomingMessage) => {
    const script: Script = JSON.parse(decodeURIComponent(req.url!.slice('/?'.length)));
    const { id } = script;
    if (name === 'middleware') tell({ began: id });
    try {
      await run(script[name]);
      if (name === 'handler') tell({ id, ending: 'finished' });
    } catch (error) {
      const stopped = options && require('timebound').isDeadlineExceeded(error);
      tell({ id, ending: stopped ? 'stopped' : String(error) });
      throw error;
    }
  };
}

async function main() {
  await run(early.map((name) => ['open', name]));
  if (options) {
    send = require('timebound/fetch').deadlineFetch();
    require('timebound').onEvent(({ type, write }: any) => tell({ event: { type, write } }));
  }
  const app = { options, middleware: part('middleware'), handler: part('handler') };
  const { server, close } = await FRAMEWORKS[framework](app);

  process.on('disconnect', () => process.exit());
  process.on('message', (steps: Step[] | 'resume') => {
    if (steps === 'resume') orders.emit('resume');
    else void run(steps).then(() => tell({ ran: true }));
  });
  process.once('SIGTERM', async () => {
    const closed = close();
    closing = true;
    tell({ closing });
    await closed;
    await Promise.all([...drivers.values()].map((each) => each.end()));
    process.exit(0);
  });
  tell({ port: (server.address() as AddressInfo).port });
}

void main();
