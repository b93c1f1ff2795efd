import { once } from 'node:events';
import http from 'node:http';
import net, { type AddressInfo, type Server, type Socket } from 'node:net';
import { onEvent } from '../../src';

const cleanups: Array<() => unknown> = [];

afterEach(async () => {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
});

/** Runs `cleanup` when the current test has ended. */
export function afterTest(cleanup: () => unknown) {
  cleanups.push(cleanup);
}

/** Listens on a free loopback port until the test ends, and returns the origin. */
export async function serve(app: http.RequestListener | Server, scheme = 'http') {
  const server: Server = typeof app === 'function' ? http.createServer(app) : app;
  const sockets = new Set<Socket>();
  server.on('connection', (socket) => {
    sockets.add(socket);
    socket.on('close', () => sockets.delete(socket));
  });
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  afterTest(() => {
    sockets.forEach((socket) => socket.destroy());
    // Or `close` would wait out the grace of each handler that a test has left hanging.
    Reflect.deleteProperty(server, 'emit');
    return new Promise((resolve) => server.close(resolve));
  });
  return `${scheme}://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/**
 * A loopback origin on which nothing listens. A connection holds its port until the test ends, since
 * a port that was merely free could be given to the next server, of this test or another.
 */
export async function deadOrigin() {
  const { port } = new URL(await serve(net.createServer((peer) => peer.on('error', () => {}))));
  const holder = net.connect({ host: '127.0.0.1', port: Number(port), localAddress: '127.0.0.1' });
  afterTest(() => holder.destroy());
  await once(holder, 'connect');
  return `http://127.0.0.1:${holder.localPort}`;
}

/**
 * The events published until the test ends. Test files share Node's channels, and what an earlier
 * one left running publishes objects of another realm. The door's may be about an earlier test.
 */
export function recordEvents({ door = false } = {}) {
  const events: any[] = [];
  const wanted = (event: any) => event instanceof Object && (door || !/^door/.test(event.type));
  afterTest(onEvent((event) => wanted(event) && events.push(event)));
  return events;
}

export const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

export const never = () => new Promise<never>(() => {});

/** Keeps the event loop from turning. */
export function block(ms: number) {
  const until = performance.now() + ms;
  while (performance.now() < until);
}

/** The same, but leaves the core to the clients. */
export function holdLoop(ms: number) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

/** Resolves once `condition` holds; a test that waits for a fact does not depend on machine speed. */
export async function until(condition: () => unknown, limitMs = 5000) {
  const giveUpAt = performance.now() + limitMs;
  while (!(await condition())) {
    if (performance.now() > giveUpAt) throw new Error(`Still false: ${condition}`);
    await sleep(2);
  }
}

/** The error with which `promise` rejects. */
export function failureOf(promise: Promise<unknown>): Promise<any> {
  return promise.then(
    () => Promise.reject(new Error('Expected a rejection')),
    (error) => error,
  );
}
