import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { bulkhead, withDeadline } from 'timebound';
import { findProgram, freePort } from '../support/programs';
import { recordEvents, sleep, until } from '../support/servers';

let server: ChildProcess;
let recipe: typeof import('../recipes/redis');

beforeAll(async () => {
  const port = await freePort();
  // Blocking commands time out on the server's tick, which `hz` makes short.
  const args = ['--bind', '127.0.0.1', '--port', `${port}`, '--save', '', '--hz', '500'];
  server = spawn(findProgram('redis-server'), args);
  let log = '';
  server.stdout!.on('data', (chunk) => (log += chunk));
  await until(() => log.includes('Ready to accept connections'));
  process.env.REDIS_URL = `redis://127.0.0.1:${port}`;
  recipe = require('../recipes/redis');
  await recipe.redis.connect();
});

afterAll(async () => {
  recipe?.redis.destroy();
  server.kill();
  await once(server, 'exit');
});

test('the recipe reads the cache, and takes a stall for a miss', async () => {
  const { redis, cached } = recipe;
  const events = recordEvents();
  await redis.set('cart', 'pears');
  expect(await cached('cart')).toBe('pears');

  await redis.clientPause(500);
  expect(await cached('cart')).toBeNull();
  expect(events).toMatchObject([{ type: 'call.expired', service: 'redis', limitMs: 100 }]);
  await redis.ping();
  expect(await cached('cart')).toBe('pears');
});

test('commands are answered in time at twice what the server can do', async () => {
  const { redis } = recipe;
  // One connection's commands run in order, so it serves 50 of these a second.
  const command = () => redis.blPop('nothing', 0.02);

  /** How many are answered of those sent in the last second of three. */
  async function flood(send: () => Promise<unknown>) {
    const startedAt = performance.now();
    const last: Promise<unknown>[] = [];
    for (let atMs = 0; atMs < 3000; atMs += 10) {
      await sleep(Math.max(startedAt + atMs - performance.now(), 0));
      const reply = withDeadline(300, send);
      reply.catch(() => {});
      if (atMs >= 2000) last.push(reply);
    }
    return (await Promise.allSettled(last)).filter(({ status }) => status === 'fulfilled').length;
  }

  const gate = bulkhead({ name: 'redis', max: 2 });
  expect(await flood(() => gate.run(command))).toBeGreaterThan(25);
  expect(await flood(command)).toBe(0);
  await redis.ping();
});
