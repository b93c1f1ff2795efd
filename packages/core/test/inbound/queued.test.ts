// What may happen to a request while it waits for the event loop.

import { once } from 'node:events';
import http from 'node:http';
import { admission } from '../../src/admission/admission';
import { createEntry, deadline } from '../../src/http';
import { EXPRESSES, KOAS, LONG_MS } from '../support/frameworks';
import { holdLoop, never, recordEvents, serve, sleep, until } from '../support/servers';
import { skippableClock } from '../support/skippable-clock';
import { sendAtOnce } from '../support/visitors';

/** Holds the loop, and leaves the core to others. */
const block = () => holdLoop(10);

/** Sends `line` behind enough requests for /busy that it has to wait. */
function behindOthers(origin: string, line: string) {
  const lines = [...Array(12).fill('GET /busy'), line];
  return sendAtOnce(
    origin,
    lines.map((one) => `${one} HTTP/1.1\r\nHost: x\r\n\r\n`),
  );
}

beforeEach(() => until(() => !admission.overloaded));

test('a write whose caller has left is run, reported, and waited for by close()', async () => {
  const events = recordEvents();
  let stored = false;
  let started = false;
  const listener = deadline({ limitMs: LONG_MS }, async (req, res) => {
    if (req.url === '/busy') return void (block(), res.setHeader('Connection', 'close').end());
    started = true;
    await sleep(150);
    stored = true;
    res.end();
  });
  const server = http.createServer(listener);
  server.on('request', (req) => req.url === '/order' && req.socket.destroy());
  await behindOthers(await serve(server), 'POST /order');
  await until(() => started);
  await once(server.close(), 'close');
  expect(stored).toBe(true);
  expect(events.filter(({ path }) => path === '/order')).toMatchObject([
    { type: 'request.disconnected', cancelled: false },
  ]);
});

describe.each([EXPRESSES.at(-1)!, KOAS.at(-1)!])(
  'on $name, earlier middleware unwinds',
  ({ app, family }) => {
    test.each<[string, (res: http.ServerResponse) => unknown]>([
      ['loses its caller', (res) => res.destroy()],
      ['is answered by that middleware', (res) => res.writeHead(429).end()],
    ])('if a read that waits %s', async (_name, interrupt) => {
      const ran: string[] = [];
      const unwound: string[] = [];
      const built = app();
      const { native } = built;
      if (family === 'koa') native.use((ctx, next) => next().catch(() => unwound.push(ctx.url)));
      built.use(({ req, res }) => req.url === '/report' && setImmediate(interrupt, res));
      built.deadline({ limitMs: LONG_MS });
      if (family === 'express') {
        native.use((error, req, _res, next) => (unwound.push(req.url), next(error)));
      }
      const listener = built.handle(({ req }) => (ran.push(req.url!), block(), 'done'));
      await behindOthers(await serve(listener), 'GET /report');
      await until(() => ran.length >= 12 && unwound.length);
      expect([ran.includes('/report'), unwound]).toEqual([false, ['/report']]);
    });
  },
);

test('a request that is seen to have expired is shed, though other routes have longer', async () => {
  const busy = deadline({ limitMs: LONG_MS }, (_req, res) => void (block(), res.end()));
  const enter = createEntry({ limitMs: 50 });
  const handler = jest.fn();
  let expired;
  const origin = await serve((req, res) => {
    if (req.url === '/busy') return busy(req, res);
    const lifecycle = enter(req, res);
    lifecycle.start(handler);
    holdLoop(60);
    expired = lifecycle.deadline.expired;
  });
  const { socket } = (await behindOthers(origin, 'GET /logged')).at(-1)!;
  expect(await once(socket, 'data')).toEqual([expect.stringMatching(/^HTTP\/1.1 504/)]);
  expect([expired, handler.mock.calls]).toEqual([true, []]);
});

// Last, since it leaves admission with times that lie in the future.
test('a request whose time runs out just as it leaves the queue gets its 504', async () => {
  const skip = skippableClock();
  const listener = deadline({ limitMs: LONG_MS }, (req, res) =>
    req.url === '/busy' ? void (block(), res.end()) : never(),
  );
  const origin = await serve((req, res) => {
    // A body that was flowing is resumed once admission has chosen the request.
    if (req.url === '/late') req.resume().resume = () => (skip(LONG_MS), req);
    listener(req, res);
  });
  const { socket } = (await behindOthers(origin, 'GET /late')).at(-1)!;
  expect(await once(socket, 'data')).toEqual([expect.stringMatching(/^HTTP\/1.1 504/)]);
});
