// What a request that waits for the event loop assumes about its route's limit. Each `deadline()`
// counts for the whole process, so the tests come in the order of their longest limit.

import express from 'express';
import fastify from 'fastify';
import { deadline } from '../../../express/src';
import { deadline as plugin } from '../../../fastify/src';
import { holdLoop, serve, until } from '../support/servers';
import { pipelined } from '../support/visitors';
import { client, keepSending, newPath, watchDoor } from './support';

jest.setTimeout(30_000);

/** Holds the loop, and leaves the core to others. */
const block = () => holdLoop(20);

/** The statuses of twenty requests that arrive at once. */
async function burst(origin: string, pathOf: (n: number) => string) {
  const paths = Array.from({ length: 20 }, (_, n) => pathOf(n));
  const { statuses } = await pipelined(origin, paths);
  await until(() => statuses().length === 20, 20_000);
  return statuses();
}

test('an unlimited deadline() does not turn shedding off for new paths', async () => {
  deadline({ limitMs: Infinity });
  const app = express().use(deadline({ limitMs: 100 }), (_req, res) => void (block(), res.end()));
  expect(await burst(await serve(app), (n) => `/${'a'.repeat(n + 1)}`)).toContain(504);
});

test('after a wait that is longer than the first limit, it still has time to reach its route', async () => {
  const app = express().use(deadline({ limitMs: 1000 }));
  app.use((_req, _res, next) => ([1, 2, 3, 4].forEach(block), void setImmediate(next)));
  app.get('/jobs/:id', deadline({ limitMs: 30_000 }), (_req, res) => void res.end());
  expect(await burst(await serve(app), (n) => `/jobs/${n}`)).toEqual(Array(20).fill(200));
});

test("on Fastify, one route's long limit does not loosen the others'", async () => {
  const app = fastify().register(plugin, { limitMs: 100 });
  app.get('/export', { config: { deadline: { limitMs: 30_000 } } }, () => 'done');
  app.get('/:name', () => (block(), 'done'));
  await app.ready();
  expect(await burst(await serve(app.routing), (n) => `/${'a'.repeat(n + 1)}`)).toContain(504);
});

test("at the door, a request waits by its route's limit, and not by the first", async () => {
  const path = newPath();
  const door = watchDoor(path);
  const app = express().use(deadline({ limitMs: 50 }));
  app.get(path, deadline({ limitMs: 600 }), () => {});
  const { one, many } = client(await serve(app));
  await keepSending(
    () => one(path),
    () => door.limited().length > 0,
  );

  await many(10, path);

  expect(door.shed().length).toBeGreaterThan(0);
  for (const shed of door.shed()) expect(shed.elapsedMs).toBeGreaterThanOrEqual(290);
});
