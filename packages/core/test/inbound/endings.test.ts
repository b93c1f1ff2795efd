// Where a request's deadline ends, once its handlers can no longer reply.

import { AsyncResource } from 'node:async_hooks';
import { once } from 'node:events';
import http from 'node:http';
import { bulkhead, currentDeadline, isDeadlineExceeded, markWrite } from '../../src';
import { deadline } from '../../src/http';
import { aborted, EXPRESSES, LONG_MS, runOut, SERVERS, setLimit } from '../support/frameworks';
import { failureOf, never, recordEvents, serve, sleep, until } from '../support/servers';
import { skippableClock } from '../support/skippable-clock';
import { begin, visit } from '../support/visitors';

/** Gives a function that says whether a poller that was started here would have a deadline by now. */
const poller = () => AsyncResource.bind(() => currentDeadline() !== undefined);

function gate() {
  let open!: () => void;
  return { opened: new Promise<void>((resolve) => (open = resolve)), open: () => open() };
}

describe.each(EXPRESSES)('on $name, the deadline', ({ app }) => {
  test.each(['middleware', 'route'])(
    'of a stopped request ends when its %s returns last',
    async (name) => {
      const [middleware, route] = [gate(), gate()];
      let isGoverned!: () => boolean;
      const { native } = app().deadline({ limitMs: LONG_MS });
      native.use((_req, _res, next) => (setImmediate(next), middleware.opened));
      native.use((req, res) => ((isGoverned = poller()), runOut({ req, res }), route.opened));
      expect((await visit(await serve(native))).status).toBe(504);
      const [first, last] = name === 'route' ? [middleware, route] : [route, middleware];
      first.open();
      await sleep(5);
      expect(isGoverned()).toBe(true);
      last.open();
      await sleep(5);
      expect(isGoverned()).toBe(false);
    },
  );

  test.each([
    ['returned', () => {}],
    ['failed, and been excused,', () => JSON.parse('{')],
  ])('does not end for a middleware that had %s before the 504', async (_name, step) => {
    let isGoverned!: () => boolean;
    const built = app().deadline({ limitMs: LONG_MS });
    built.use(step).native.use((_error, _req, _res, next) => next());
    built.native.use((req, res) => void ((isGoverned = poller()), runOut({ req, res })));
    await visit(await serve(built.native));
    expect(isGoverned()).toBe(true);
  });

  test('of a write does not end when its middleware returns, and a callback goes on', async () => {
    let isGoverned!: () => boolean;
    const { native } = app().deadline({ limitMs: LONG_MS });
    native.use((req, res) => (markWrite(), (isGoverned = poller()), runOut({ req, res })));
    expect((await visit(await serve(native), { method: 'POST' })).status).toBe(504);
    await sleep(5);
    expect(isGoverned()).toBe(true);
  });

  test('holds for a handler that starts after the 504, however long it stalls', async () => {
    const skip = skippableClock();
    let isGoverned!: () => boolean;
    const built = app().deadline({ limitMs: LONG_MS });
    built.use((visit) => (markWrite(), runOut(visit)));
    const listener = built.handle(() => ((isGoverned = poller()), never()));
    await visit(await serve(listener), { method: 'POST' });
    await until(() => isGoverned);
    await sleep(5);
    skip(60_000);
    expect(isGoverned()).toBe(true);
  });

  test("does not take an error handler's reply for a late write", async () => {
    const events = recordEvents();
    let replied;
    const { native } = app().deadline({ limitMs: LONG_MS });
    native.use((req, res, next) => void runOut({ req, res }).then(() => next(new Error('late'))));
    native.use((_error, _req, res, _next) => (replied = res.status(500).send('failed')));
    await visit(await serve(native));
    await until(() => replied);
    expect(events.map(({ type }) => type)).not.toContain('request.lateWrite');
  });

  test('lets later middleware run after a reply, though the limit has passed', async () => {
    const skip = skippableClock();
    const audit = jest.fn();
    const built = app().deadline({ limitMs: LONG_MS });
    built.use(({ res }) => once(res.end('done'), 'close').then(() => skip(2 * LONG_MS)));
    await visit(await serve(built.handle(audit)));
    await until(() => audit.mock.calls.length);
  });
});

describe.each(SERVERS)('on $name', ({ listener }) => {
  test('the deadline ends in the tick of the reply', async () => {
    let after;
    const origin = await serve(
      listener({ limitMs: LONG_MS }, ({ res }) => void (res.end(), (after = poller()()))),
    );
    await visit(origin);
    expect(after).toBe(false);
  });

  test('a stream that is cut off is no client error, and ends its deadline by ending', async () => {
    let after;
    const server = http.createServer(
      listener({ limitMs: LONG_MS, streamLimitMs: 20 }, async ({ res, deadline }) => {
        res.write('part');
        await aborted(deadline.signal);
        res.end();
        after = poller()();
      }),
    );
    const onClientError = jest.fn((_error, socket) => socket.destroy());
    const origin = await serve(server.on('clientError', onClientError));
    await visit(origin).catch(() => {});
    await until(() => after !== undefined);
    expect([after, onClientError.mock.calls]).toEqual([false, []]);
  });

  test('a stream that ends after the limit has not overrun it', async () => {
    const events = recordEvents();
    const origin = await serve(
      listener({ limitMs: LONG_MS }, async (visit) => {
        visit.res.write('part');
        setLimit(visit, 1);
        for (const part of ['two', 'three']) visit.res.write(await sleep(5).then(() => part));
        visit.res.end();
      }),
    );
    expect(await visit(origin)).toMatchObject({ status: 200, complete: true });
    expect(events).toEqual([]);
  });

  test('a response that has not begun is not said to have met the stream limit', async () => {
    const origin = await serve(listener({ limitMs: 1, streamLimitMs: LONG_MS }, never));
    expect(JSON.parse((await visit(origin)).text).detail).toMatch(/local limit of 1 ms/);
  });
});

test.each([
  ['request.disconnected', ({ req }) => req.socket.destroy()],
  ['request.lateWrite', (visit) => runOut(visit).then(() => visit.res.end('late'))],
])('%s says how long after its arrival that was', async (type, cause) => {
  const skip = skippableClock();
  skip(LONG_MS);
  const events = recordEvents();
  const listener = deadline(
    { limitMs: LONG_MS },
    (req, res) => (skip(20_000), cause({ req, res })),
  );
  await visit(await serve(listener)).catch(() => {});
  await until(() => events.some((event) => event.type === type));
  expect(Math.floor(events.find((event) => event.type === type).elapsedMs / 20_000)).toBe(1);
});

test('a write whose caller has left cannot lift its deadline by beginning a response', async () => {
  const events = recordEvents();
  let leftMs, started;
  const listener = deadline({ limitMs: LONG_MS }, async (_req, res) => {
    started = true;
    await until(() => events.length);
    res.flushHeaders();
    leftMs = currentDeadline()!.remainingMs();
    res.end();
  });
  const { req } = begin(await serve(listener), { method: 'POST' });
  await until(() => started);
  req.destroy();
  await until(() => leftMs);
  expect(leftMs).toBeLessThan(LONG_MS);
});

test('a job is stopped at the deadline, though the one beside it has finished', async () => {
  const reports = bulkhead({ name: 'reports' });
  let failure;
  const listener = deadline({ limitMs: LONG_MS }, async (req, res) => {
    const first = reports.run(() => sleep(1));
    const second = failureOf(reports.run(never));
    await first;
    void runOut({ req, res });
    failure = await second;
  });
  await visit(await serve(listener));
  await until(() => failure);
  expect(isDeadlineExceeded(failure)).toBe(true);
});
