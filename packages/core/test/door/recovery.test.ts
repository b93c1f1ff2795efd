// A dependency with no limit of its own is too slow for a while, and then fits the deadline again.
// How soon nothing is lost is held in simulated time, by shapes.test.ts.

import express from 'express';
import { deadline } from '../../../express/src';
import { deadlineFetch } from '../../../fetch/src';
import { bulkhead } from '../../src';
import { serve, sleep } from '../support/servers';
import { client, keepSending, newPath, watchDoor } from './support';

jest.setTimeout(30_000);

const LIMIT_MS = 1000;
const TOO_SLOW_MS = 1500;

async function serviceOn(work: (path: string) => Promise<unknown>, pattern: string | string[]) {
  const app = express().set('env', 'test');
  app.use(deadline({ limitMs: LIMIT_MS }));
  for (const each of [pattern].flat()) {
    app.get(each, async (req, res) => {
      await work(req.path);
      res.end();
    });
  }
  return client(await serve(app));
}

async function callee(latencyMs: (url: string) => number) {
  const origin = await serve((req, res) => {
    const timer = setTimeout(() => res.end(), latencyMs(req.url!));
    res.on('close', () => clearTimeout(timer));
  });
  const fetch = deadlineFetch();
  return async (path: string) => (await fetch(origin + path)).text();
}

test.each([
  ['a callee that then takes 450 ms for good', (ms: () => number) => callee(ms), () => 450],
  [
    'work in a bulkhead with no max, that then takes 100 to 500 ms',
    async (ms: () => number) => {
      const jobs = bulkhead({ name: 'jobs' });
      return () => jobs.run(() => sleep(ms()));
    },
    (n: number) => 100 + (n % 5) * 100,
  ],
])('%s is not kept throttled', async (_name, dependency, laterMs) => {
  const path = newPath();
  const door = watchDoor(path);
  let calls = 0;
  const work = await dependency(() => (door.limited().length ? laterMs(calls++) : TOO_SLOW_MS));
  const { one, many } = await serviceOn(work, path);

  await keepSending(
    () => one(path),
    () => door.lifted().length > 0,
    25,
  );

  expect(await many(30, path)).toEqual(Array(30).fill(200));
});

test('one request a second that makes 30 calls at once is served as soon as they fit', async () => {
  const path = newPath();
  let latencyMs = TOO_SLOW_MS;
  const call = await callee(() => latencyMs);
  const { one } = await serviceOn(() => Promise.all(Array(30).fill('/').map(call)), path);
  for (let i = 0; i < 3; i++) expect(await one(path)).toBe(504);

  latencyMs = 200;

  for (let i = 0; i < 3; i++) expect(await one(path)).toBe(200);
});

test('bursts for a healthy route are served while another on the same origin hangs', async () => {
  const exports = newPath();
  const door = watchDoor(exports);
  const call = await callee((url) => (url === '/price' ? 20 : 60_000));
  const { one, many } = await serviceOn(call, [`${exports}/:name`, '/price']);
  let name = '';
  const exportOne = () => one(`${exports}/${(name += 'a')}`);
  await keepSending(exportOne, () => door.limited().length > 0, 50);

  const [prices] = await Promise.all([many(20, '/price'), exportOne(), exportOne()]);

  expect(prices).toEqual(Array(20).fill(200));
  expect(door.limited()).toMatchObject([{ routes: [`GET ${exports}/*`] }]);
});
