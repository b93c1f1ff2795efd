// Which handlers a plain server's close() waits for, once they have lost their connection.

import { once } from 'node:events';
import http from 'node:http';
import { markWrite } from '../../src';
import { deadline, type DeadlineOptions } from '../../src/http';
import { EXPRESSES, LONG_MS, runOut } from '../support/frameworks';
import { never, recordEvents, serve, sleep, until } from '../support/servers';
import { begin, visit } from '../support/visitors';
import { unknownConnection } from '../support/work';

/** Whether `server` closes before `letGo` is called, which it is if the server keeps waiting. */
async function closesFirst(server: http.Server, letGo: () => unknown) {
  const closed = once(server.close(), 'close').then(() => true);
  const first = await Promise.race([closed, sleep(300).then(() => false)]);
  letGo();
  await closed;
  return first;
}

/** Resolves once `server` has closed, and fails if it is still waiting after some seconds. */
async function close(server: http.Server) {
  let closed = false;
  server.close(() => (closed = true));
  await until(() => closed);
}

describe('in a process that has used a driver with no adapter', () => {
  async function stopped(method: string, options: Partial<DeadlineOptions> = {}) {
    let response!: http.ServerResponse;
    const server = http.createServer(
      deadline({ limitMs: LONG_MS, graceMs: LONG_MS, ...options }, (req, res) => {
        void runOut({ req, res: (response = res) });
        return never();
      }),
    );
    const socket = await unknownConnection();
    await once(socket.end('?'), 'data');
    expect((await visit(await serve(server), { method })).status).toBe(504);
    return { server, response };
  }

  test("close() waits for a stopped POST, whose write may be in that driver's queue", async () => {
    const { server, response } = await stopped('POST');
    expect(await closesFirst(server, () => response.end())).toBe(false);
  });

  test.each([
    ['GET', {}],
    ['POST', { assumeWrites: false }],
  ])('close() does not wait for a stopped %s with %j', async (method, options) => {
    await close((await stopped(method, options)).server);
  });
});

test('under enforce: false, close() waits for no handler', async () => {
  const events = recordEvents();
  let started;
  const options = { limitMs: LONG_MS, enforce: false };
  const server = http.createServer(deadline(options, () => (markWrite(), (started = never()))));
  const { req } = begin(await serve(server), { method: 'POST' });
  await until(() => started !== undefined);
  req.destroy();
  await until(() => events.length);
  await close(server);
});

describe.each(EXPRESSES)('on $name, close() does not wait', ({ app }) => {
  test('for the error handler of a read', async () => {
    let cleaning;
    const { native } = app().deadline({ limitMs: LONG_MS });
    native.use((req, res, next) => void runOut({ req, res }).then(() => next(new Error('late'))));
    native.use((_error, _req, _res, _next) => ((cleaning = true), never()));
    const server = http.createServer(native);
    await visit(await serve(server));
    await until(() => cleaning);
    await close(server);
  });

  test('for middleware that follows the reply to a write', async () => {
    let auditing;
    const built = app().deadline({ limitMs: LONG_MS });
    built.use(({ res }) => (markWrite(), once(res.end(), 'close')));
    const server = http.createServer(built.handle(() => ((auditing = true), never())));
    await visit(await serve(server), { method: 'POST', agent: false });
    await until(() => auditing);
    await close(server);
  });
});
