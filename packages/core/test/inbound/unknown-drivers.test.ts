// The rules for drivers that have no adapter, on bare sockets. test/drivers has the real ones.

import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import net from 'node:net';
import timers from 'node:timers';
import tls from 'node:tls';
import { currentDeadline, markWrite, withDeadline } from '../../src';
import { deadline, type DeadlineOptions } from '../../src/http';
import { certificate } from '../support/certificate';
import { ADAPTERS, LONG_MS, runOut } from '../support/frameworks';
import { afterTest, never, recordEvents, serve, sleep, until } from '../support/servers';
import { visit } from '../support/visitors';
import { unknownConnection, unknownDriver } from '../support/work';

const portOf = (origin: string) => Number(new URL(origin).port);

/** Runs `before` in a handler, lets its time run out, runs `after`, and says what became of it. */
async function lateRequest({
  method = 'POST',
  options = {} as Partial<DeadlineOptions>,
  before = (): unknown => 0,
  after = (): unknown => 0,
}) {
  const events = recordEvents();
  const expire = deadline({ limitMs: 1 }, () => {});
  let wentOn: boolean | undefined;
  const origin = await serve(
    deadline({ limitMs: 10_000, ...options }, async (req, res) => {
      await before();
      await sleep(2);
      expire(req, res);
      await after();
      wentOn = await withDeadline(1000, () => true).catch(() => false);
    }),
  );
  const { status } = await visit(origin, { method });
  await until(() => wentOn !== undefined);
  const expiry = events.find(({ type }) => type === 'request.expired');
  return { status, wentOn, ...('write' in expiry && { write: expiry.write }) };
}

const STOPPED = { status: 504, wentOn: false };
const seenThrough = (write: string) => ({ status: 504, wentOn: true, write });

test('a POST that has used an unknown connection is taken to have written', async () => {
  const ask = await unknownDriver();
  expect(await lateRequest({ before: ask })).toEqual(seenThrough('assumed'));
});

test('so is one whose bytes leave only after its deadline', async () => {
  const ask = await unknownDriver();
  expect(await lateRequest({ after: ask })).toEqual({ status: 504, wentOn: true });
});

test('so is one whose driver corks its socket, as pg does', async () => {
  const socket = await unknownConnection();
  const before = () => {
    socket.cork();
    for (const message of ['parse', 'bind']) socket.write(message);
    socket.uncork();
    return once(socket, 'data');
  };
  expect(await lateRequest({ before })).toEqual(seenThrough('assumed'));
});

test('a POST that has only read with fetch is not', async () => {
  const origin = await serve((_req, res) => res.end());
  expect(await lateRequest({ before: () => fetch(origin).then((reply) => reply.text()) })).toEqual(
    STOPPED,
  );
});

test('a GET is not, nor a POST that began after the bytes', async () => {
  const ask = await unknownDriver();
  expect(await lateRequest({ method: 'GET', before: ask })).toEqual(STOPPED);
  expect(await lateRequest({})).toEqual(STOPPED);
});

test.each([{ assumeWrites: false }, { graceMs: 0 }])('nor a POST with %j', async (options) => {
  const ask = await unknownDriver();
  expect(await lateRequest({ options, before: ask })).toEqual(STOPPED);
});

test.each(['GET', 'POST'])('markWrite() sees a %s through', async (method) => {
  const options = { assumeWrites: false };
  expect(await lateRequest({ method, options, before: markWrite })).toEqual(seenThrough('marked'));
});

test('markWrite() outside a request does nothing', async () => {
  markWrite();
  await expect(withDeadline(1, () => (markWrite(), never()))).rejects.toThrow('Deadline exceeded');
});

test.each([
  ['POST', seenThrough('seen')],
  ['GET', STOPPED],
])('a %s through node:http2 counts as any other', async (method, result) => {
  const session = http2.connect(await serve(http2.createServer((_req, res) => res.end())));
  afterTest(() => session.destroy());
  const before = () => once(session.request({ ':method': method }).end().resume(), 'close');
  expect(await lateRequest({ before })).toEqual(result);
});

test.each(['yes', 1, null])('assumeWrites: %j is refused', (assumeWrites: any) => {
  expect(() => deadline({ limitMs: 1, assumeWrites }, () => {})).toThrow(
    /^timebound: deadline\(\): assumeWrites must be a boolean, got/,
  );
});

test.each(['TCP', 'TLS'])('the callbacks of a %s connection have no deadline', async (kind) => {
  const greet = (peer: net.Socket) => peer.on('error', () => {}).write('hello');
  const server =
    kind === 'TLS' ? tls.createServer(await certificate(), greet) : net.createServer(greet);
  const to = { host: '127.0.0.1', port: portOf(await serve(server)), rejectUnauthorized: false };

  const seen = await withDeadline(10_000, () => {
    const socket = kind === 'TLS' ? tls.connect(to) : net.connect(to);
    afterTest(() => socket.destroy());
    return new Promise((resolve) => socket.on('data', () => resolve(currentDeadline())));
  });
  expect(seen).toBeUndefined();
});

describe("a plain server's close()", () => {
  /** Whether the server has closed by the time that a late handler, which nothing ends, is let go. */
  async function closesFirst(handler: () => unknown, graceMs = 10_000) {
    const expire = deadline({ limitMs: 1 }, () => {});
    let finish!: () => void;
    const server = http.createServer(
      deadline({ limitMs: 10_000, graceMs }, async (req, res) => {
        handler();
        await sleep(2);
        expire(req, res);
        await new Promise<void>((resolve) => (finish = resolve));
        res.end();
      }),
    );
    expect((await visit(await serve(server))).status).toBe(504);
    const closed = once(server.close(), 'close').then(() => true);
    const first = await Promise.race([closed, sleep(500).then(() => false)]);
    finish();
    await closed;
    return first;
  }

  test('waits for a handler that is seen through', async () => {
    expect(await closesFirst(markWrite)).toBe(false);
  });

  test('waits no longer than its grace', async () => {
    expect(await closesFirst(markWrite, 20)).toBe(true);
  });

  test('does not wait for a read that was stopped', async () => {
    expect(await closesFirst(() => {})).toBe(true);
  });

  test('is not held up by fake timers that were set up before timebound was loaded', async () => {
    const faked = jest.spyOn(timers, 'setImmediate').mockImplementation((() => {}) as never);
    let loadedLate!: typeof deadline;
    jest.isolateModules(() => (loadedLate = require('../../src/http').deadline));
    faked.mockRestore();
    const server = http.createServer(loadedLate({ limitMs: LONG_MS }, (_req, res) => res.end()));
    expect((await visit(await serve(server))).status).toBe(200);
    let closed = false;
    server.close(() => (closed = true));
    await until(() => closed);
  });

  describe.each(ADAPTERS)('on $name', ({ app, family }) => {
    /** Closes the server under a write that has had its 504, and says if `after` ended first. */
    async function waitsFor(after: () => Promise<unknown>, graceMs: number, fails = true) {
      let ended = false;
      let begin!: () => void;
      const closing = new Promise<void>((resolve) => (begin = resolve));
      const cleanUp = () => after().then(() => void (ended = true));
      const built = app();
      const { native } = built;
      if (family === 'koa') native.use((_ctx, next) => next().finally(cleanUp));
      built.deadline({ limitMs: LONG_MS, graceMs });
      if (family === 'fastify') native.after(() => native.addHook('onError', cleanUp));
      const listener = built.handle(async (visit) => {
        markWrite();
        await runOut(visit);
        await closing;
        if (fails) throw new Error('out of stock');
        return 'stored';
      });
      if (family === 'express')
        native.use((_error, _req, res, _next) => cleanUp().then(() => res.end()));
      const server = http.createServer(listener);
      expect((await visit(await serve(server))).status).toBe(504);
      const closed = once(server.close(), 'close');
      begin();
      await closed;
      return ended;
    }

    test('waits for what undoes a write that has failed', async () => {
      expect(await waitsFor(() => sleep(100), LONG_MS)).toBe(true);
    });

    test('waits for that no longer than the grace', async () => {
      expect(await waitsFor(never, 200)).toBe(false);
    });

    if (family !== 'koa') return;
    test('waits for the outer middleware that commits a write', async () => {
      expect(await waitsFor(() => sleep(100), LONG_MS, false)).toBe(true);
    });
  });
});
