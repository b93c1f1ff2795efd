// Middleware that commits, unlocks or deletes when the response ends.

import { EventEmitter, once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdtempDisposable, readFile, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { Readable } from 'node:stream';
import morgan from 'morgan';
import { currentDeadline, isDeadlineExceeded, markWrite, withDeadline } from '../../../src';
import { backend, client, plainPost } from '../../support/backend';
import { runOut } from '../../support/frameworks';
import { afterTest, failureOf, never, recordEvents, sleep, until } from '../../support/servers';
import { visit } from '../../support/visitors';
import { type Exchange, HOSTS, type Middleware, sendPost, setStatus, SIDES } from './programs';

/** Calls `record` with the status that the framework's own kind of outer middleware sees at the end. */
const checkFinalStatus = (record: (status: number) => void): Middleware => {
  const wrapEnd = (_req, res, next) => {
    const { end } = res;
    res.end = (...args) => (record(res.statusCode), end.apply(res, args));
    next();
  };
  return {
    express: wrapEnd,
    http: wrapEnd,
    koa: () => (ctx, next) => next().finally(() => record(ctx.status)),
    fastify: (app) => app.addHook('onResponse', async (_, reply) => record(reply.statusCode)),
  };
};

const logStatus =
  (lines: string[]): Middleware =>
  ({ req, res }) =>
    morgan(':status', { stream: { write: (line) => lines.push(line.trim()) } })(req, res, () => {});

describe.each(HOSTS)('on $name', ({ start, family }) => {
  describe.each(SIDES)('$side', ({ isControl, options }) => {
    const passDeadline = (exchange: Exchange) =>
      (isControl ? sleep(1) : runOut(exchange)).then(() => sleep(10));

    test.each(['finish', 'close'])(
      "a file that is deleted in '%s' is stored first",
      async (event) => {
        await using directory = await mkdtempDisposable(path.join(tmpdir(), 'timebound-'));
        const file = path.join(directory.path, 'upload');
        const { url, paths } = await backend();
        const origin = await start({
          options,
          inner: [({ res }) => void res.on(event, () => directory.remove())],
          async handler(exchange) {
            await writeFile(file, 'contents');
            await client.post(`${url}/documents`);
            await passDeadline(exchange);
            await client.post(`${url}/${await readFile(file)}`);
            return 'stored';
          },
        });
        expect(await sendPost(origin)).toBe(isControl ? 200 : 504);
        await until(() => !existsSync(file) && paths().length === 2);
        expect(paths()).toEqual(['/documents', '/contents']);
      },
    );

    test.each(['finish', 'close'])(
      "a key that is released in '%s' allows one charge",
      async (event) => {
        const { url, paths } = await backend();
        const canFinish = Promise.withResolvers();
        let isKeyHeld = false;
        let finishedCount = 0;
        const origin = await start({
          options,
          async handler(exchange) {
            if (isKeyHeld) return (setStatus(exchange, 409), 'duplicate');
            isKeyHeld = true;
            const { res } = exchange;
            res.on(event, () => ((isKeyHeld = res.statusCode < 500), finishedCount++));
            await client.post(`${url}/charge`);
            await passDeadline(exchange);
            if (!isControl) await canFinish.promise;
            return 'charged';
          },
        });
        const statuses = [await sendPost(origin), await sendPost(origin)];
        canFinish.resolve();
        await until(() => finishedCount);
        statuses.push(await sendPost(origin));
        expect([statuses, paths()]).toEqual([[isControl ? 200 : 504, 409, 409], ['/charge']]);
      },
    );

    test.each(['outer', 'inner'])("%s middleware sees the handler's 201", async (position) => {
      const { url } = await backend();
      const statuses: number[] = [];
      const origin = await start({
        options,
        [position]: [checkFinalStatus((status) => statuses.push(status))],
        async handler(exchange) {
          await client.post(`${url}/charge`);
          await passDeadline(exchange);
          setStatus(exchange, 201);
          return 'created';
        },
      });
      expect(await sendPost(origin)).toBe(isControl ? 201 : 504);
      await until(() => statuses.length);
      expect(statuses).toEqual([201]);
    });

    test('the same holds if the first write comes after the deadline', async () => {
      const { url } = await backend();
      const steps: unknown[] = [];
      const origin = await start({
        options,
        inner: [checkFinalStatus((status) => steps.push(status))],
        async handler(exchange) {
          await passDeadline(exchange);
          const charge = plainPost(`${url}/charge?ms=10`);
          exchange.res.on('close', () => steps.push('close'));
          await charge;
          steps.push('charged');
          setStatus(exchange, 201);
          return 'created';
        },
      });
      await sendPost(origin);
      await until(() => steps.includes('close') && steps.length === 3);
      expect(steps).toEqual(['charged', 201, 'close']);
    });

    test('req.signal does not abort during a pending write', async () => {
      let outcome;
      const origin = await start({
        options,
        async handler(exchange) {
          const { req } = exchange;
          const { signal, socket } = req;
          markWrite();
          await passDeadline(exchange);
          if (!isControl) await until(() => socket.closed);
          outcome = [signal.aborted, (await req.toArray()).join('')];
          return 'done';
        },
      });
      await sendPost(origin, { body: 'order' });
      await until(() => outcome);
      expect(outcome).toEqual([false, 'order']);
    });
  });

  describe.each([
    { when: 'at the deadline of a read', method: 'GET', hasPendingWrite: false },
    {
      when: 'at the deadline of a POST that has not written',
      method: 'POST',
      hasPendingWrite: false,
    },
    { when: 'at the end of the grace period', method: 'POST', hasPendingWrite: true },
  ])('$when', ({ method, hasPendingWrite }) => {
    async function send(
      handler: (exchange: Exchange) => Promise<unknown>,
      outer: Middleware[] = [],
    ) {
      const inner = hasPendingWrite ? [markWrite] : [];
      const origin = await start({ options: { graceMs: 50 }, outer, inner, handler });
      expect((await visit(origin, { method })).status).toBe(504);
    }

    test.each(['before', 'after'])(
      'req.signal is aborted, if first read %s that',
      async (order) => {
        let error;
        await send(async (exchange) => {
          const expired = runOut(exchange);
          if (order === 'after') await Promise.all([expired, once(exchange.res, 'close')]);
          error = await failureOf(
            once(new EventEmitter(), 'event', { signal: exchange.req.signal }),
          );
        });
        await until(() => error);
        expect(isDeadlineExceeded(error)).toBe(true);
      },
    );

    test("work is cancelled before 'finish' and 'close', and they report 504", async () => {
      const lines: string[] = [];
      const steps: unknown[] = [];
      await send(
        (exchange) => {
          const { res } = exchange;
          const deadline: any = currentDeadline();
          for (const event of ['finish', 'close']) {
            res.on(event, () => steps.push([event, res.statusCode, deadline.stopped]));
          }
          void runOut(exchange);
          return never();
        },
        [logStatus(lines)],
      );
      await until(() => steps.length === 2);
      expect([lines, ...steps]).toEqual([['504'], ['finish', 504, true], ['close', 504, true]]);
    });
  });

  test('a response that is still streaming is closed at the end of the grace period', async () => {
    const source = new Readable({ read: () => source.push(Buffer.alloc(16_384)) });
    afterTest(() => source.destroy());
    const statuses: number[] = [];
    let isClosed;
    const origin = await start({
      options: { graceMs: 100 },
      inner: family === 'fastify' ? [checkFinalStatus((status) => statuses.push(status))] : [],
      async handler(exchange) {
        markWrite();
        exchange.res.on('close', () => (isClosed = true));
        return runOut(exchange).then(() => source);
      },
    });
    expect(await sendPost(origin)).toBe(504);
    await until(() => isClosed && source.destroyed);
    if (family === 'fastify') await until(() => statuses[0] === 504);
  });

  test('a deadline error that escapes ends the response with no wait for the grace period', async () => {
    const lines: string[] = [];
    const origin = await start({
      options: { graceMs: 60_000 },
      outer: [logStatus(lines)],
      async handler(exchange) {
        markWrite();
        await runOut(exchange);
        await withDeadline(1, never);
      },
    });
    expect(await sendPost(origin)).toBe(504);
    await until(() => lines.length);
    expect(lines).toEqual([expect.stringMatching(/^50[04]$/)]);
  });

  test('a failure that the 504 of a shed request replaces is ended once', async () => {
    const statuses: number[] = [];
    let isClosed;
    const origin = await start({
      inner: [
        () => void (currentDeadline() as any).shed('cache'),
        checkFinalStatus((status) => statuses.push(status)),
      ],
      async handler(exchange) {
        markWrite();
        exchange.res.on('close', () => (isClosed = true));
        return (setStatus(exchange, 409), 'conflict');
      },
    });
    expect(await sendPost(origin)).toBe(504);
    await until(() => isClosed);
    expect(statuses).toEqual([409]);
  });

  test("an access log shows the handler's status, and events record the 504", async () => {
    const events = recordEvents();
    const lines: string[] = [];
    const onTimeout = jest.fn();
    const origin = await start({
      options: { onTimeout },
      outer: [logStatus(lines)],
      async handler(exchange) {
        markWrite();
        await runOut(exchange);
        return (setStatus(exchange, 201), 'created');
      },
    });
    expect(await sendPost(origin)).toBe(504);
    await until(() => events.some(({ type }) => type === 'request.overran'));
    expect([lines, onTimeout.mock.calls.length]).toEqual([['201'], 1]);
    expect(events).toMatchObject([
      { type: 'request.expired', write: 'marked' },
      { type: 'request.lateWrite' },
      { type: 'request.overran' },
    ]);
  });
});
