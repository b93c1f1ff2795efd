import http from 'node:http';
import path from 'node:path';
import { Agent } from 'undici';
import { DeadlineExceededError, withDeadline } from '../../core/src';
import { brisk, callee, drip, outputOf, redirect, service } from '../../core/test/outbound/peers';
import {
  afterTest,
  failureOf,
  never,
  recordEvents,
  serve,
  sleep,
  until,
} from '../../core/test/support/servers';
import { steadyClock } from '../../core/test/support/steady-clock';
import { deadlineFetch } from '../src';

const create = (options = {}) => deadlineFetch({ ...brisk(), ...options });

describe('a Request', () => {
  it('keeps its dispatcher, referrer and content type on a retry', async () => {
    const { url, seen } = await callee(503, 200);
    const agent: any = new Agent();
    afterTest(() => agent.destroy());
    const dispatch = jest.spyOn(agent, 'dispatch');
    const referrer = `${url}/from`;
    await create()(new Request(url, { method: 'PUT', body: 'text', dispatcher: agent, referrer }));
    expect(dispatch).toHaveBeenCalledTimes(2);
    const headers = {
      referer: referrer,
      'content-type': 'text/plain;charset=UTF-8',
      'content-length': '4',
    };
    expect(seen).toMatchObject([{ headers }, { headers, body: 'text' }]);
  });

  it('takes its bytes through a redirect', async () => {
    const target = await callee(200);
    const { url } = await callee(redirect(target.url));
    await create()(new Request(url, { method: 'POST', body: Buffer.from('bytes') }));
    expect(target.seen).toMatchObject([{ method: 'POST', body: 'bytes' }]);
    expect(target.header('content-type')).toEqual([undefined]);
  });

  it('is sent while its stream is still being written', async () => {
    const { url, seen } = await callee(200);
    const { readable, writable } = new TransformStream();
    const writer = writable.getWriter();
    const call = create()(new Request(url, { method: 'PUT', body: readable, duplex: 'half' }));
    await writer.write(Buffer.from('first'));
    await until(() => seen[0]?.body === 'first');
    await writer.close();
    expect((await call).status).toBe(200);
  });

  it('has its stream cancelled when the call is refused', async () => {
    const cancel = jest.fn();
    const request = new Request((await callee(200)).url, {
      method: 'PUT',
      body: new ReadableStream({ cancel }),
      duplex: 'half',
    });
    const error = await failureOf(withDeadline(5000, () => create({ marginMs: 9000 })(request)));
    expect(error).toBeInstanceOf(DeadlineExceededError);
    expect(cancel).toHaveBeenCalledWith(error);
  });

  it('can be used once, as with fetch', async () => {
    const request = new Request((await callee(200)).url, { method: 'PUT', body: 'text' });
    await create()(request);
    await expect(create()(request)).rejects.toThrow(/already been used/);
  });

  it('yields to init', async () => {
    const { url, seen } = await callee(503);
    const request = new Request(url, { method: 'PUT', body: 'old', signal: AbortSignal.abort() });
    await create()(request, { method: 'POST', body: '', signal: null });
    expect(seen).toMatchObject([{ method: 'POST', body: '' }]);
  });

  it('serves as init', async () => {
    const { url, seen } = await callee(200);
    await create()(url, new Request(url, { method: 'PUT', body: 'text', headers: { a: 'b' } }));
    expect(seen).toMatchObject([{ method: 'PUT', body: 'text', headers: { a: 'b' } }]);
  });
});

it.each<[string, () => any, (body: any) => unknown]>([
  ['bytes', () => Buffer.from('a=old'), (body) => body.write('a=new')],
  ['view', () => new TextEncoder().encode('a=old'), (body) => body.set(Buffer.from('a=new'))],
  ['URLSearchParams', () => new URLSearchParams('a=old'), (body) => body.set('a', 'new')],
  ['FormData', () => new FormData(), (body) => body.set('a', 'new')],
])(
  'retries with the %s that it was given, though they have changed',
  async (_name, make, change) => {
    const { url, seen } = await callee(503, 200);
    const body = make();
    const call = create()(url, { method: 'PUT', body });
    change(body);
    await call;
    expect(seen.map((request) => request.body.includes('new'))).toEqual([false, false]);
  },
);

it('spares an upgraded connection when it closes the idle ones to its host', async () => {
  let requests = 0;
  const server = http.createServer((_req, res) => (++requests === 2 ? res.destroy() : res.end()));
  server.on('upgrade', (_req, socket) => {
    socket.write('HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n');
  });
  const [url, send] = [await serve(server), create()];
  const agent = new Agent();
  afterTest(() => agent.destroy());
  const { socket } = await agent.upgrade({ origin: url, path: '/', protocol: 'echo' });
  socket.on('error', () => {});
  const events = recordEvents();
  await (await send(url)).text();
  await sleep(5);
  expect((await send(url)).status).toBe(200);
  expect([events, socket.destroyed]).toMatchObject([[{ type: 'retry.sent', waitMs: 0 }], false]);
});

it('frees a body that nobody reads at its limit, with no event', async () => {
  const { url, seen } = await callee(drip());
  const events = recordEvents();
  const response = await create({ timeoutMs: 300 })(url);
  await until(() => seen[0]!.closed);
  await sleep(10);
  expect([response.status, events]).toEqual([200, []]);
});

it('aborts a body after a garbage collection, and keeps nothing of finished calls', async () => {
  const { aborted, grownBytes, warnings } = await outputOf(
    path.join(__dirname, 'programs/memory.ts'),
  );
  expect(aborted).toEqual(Array(6).fill(true));
  expect(grownBytes).toBeLessThan(1e6);
  expect(warnings).toEqual([]);
}, 60_000);

describe('another global fetch', () => {
  const original = fetch;
  afterEach(() => void (globalThis.fetch = original));

  it.each([
    ['a Response', async () => new Response('', { status: 503 })],
    ['no promise', () => new Response('', { status: 503 })],
    ['a bare object', async () => ({ ok: false, status: 503 })],
    ['headers of its own', async () => ({ status: 503, headers: { get: () => null } })],
  ])('may be a mock that returns %s', async (_name, answer) => {
    const send = create();
    const mock = (globalThis.fetch = jest.fn(answer as any));
    expect((await send('/relative')).status).toBe(503);
    expect(mock).toHaveBeenCalledTimes(3);
  });

  it("may be a mock that reads a Request's body", async () => {
    globalThis.fetch = async (request: any) => new Response(await request.text());
    const response = await create()(new Request('http://a.test', { method: 'PUT', body: 'echo' }));
    expect(await response.text()).toBe('echo');
  });

  it('may hang on fake timers', async () => {
    jest.useFakeTimers();
    afterTest(() => jest.useRealTimers());
    globalThis.fetch = never;
    const failure = failureOf(create()('http://a.test'));
    await jest.advanceTimersByTimeAsync(30_001);
    expect(await failure).toMatchObject({ limit: 'default', limitMs: 30_000 });
  });

  it.each<[string, (ours: typeof fetch) => typeof fetch]>([
    ['ours', (ours) => ours],
    ['ours twice', () => create()],
    ['a wrapper of ours', (ours) => (input, init) => ours(input, init)],
    [
      'a wrapper that makes a Request',
      (ours) => async (input, init) => (await sleep(1), ours(new Request(input, init))),
    ],
  ])('may be %s', async (_name, wrap) => {
    const { url, seen } = await callee(503);
    globalThis.fetch = create({ timeoutMs: 2000 });
    globalThis.fetch = wrap(fetch);
    expect((await fetch(url)).status).toBe(503);
    expect(seen).toHaveLength(3);
  });
});

// In a program: fetch loses the codes of errors that were made inside Jest's sandbox.
it.each(['undici', 'undici7'])(
  'has per-phase limits with the Agent of %s',
  async (undiciPackage) => {
    expect(await outputOf(path.join(__dirname, 'programs/phases.ts'), undiciPackage)).toEqual({
      handshake: { code: 'UND_ERR_CONNECT_TIMEOUT', retries: 1 },
      headersOfGet: { code: 'UND_ERR_HEADERS_TIMEOUT', retries: 1 },
      headersOfPost: { code: 'UND_ERR_HEADERS_TIMEOUT', retries: 0 },
      body: { code: 'UND_ERR_BODY_TIMEOUT', retries: 0 },
    });
  },
);

it('repeats a GET, and no POST, whose HTTP/2 stream the server gives up', async () => {
  const byClient = ['GET 200 after 2', 'POST failed after 1'];
  const expected = [...byClient, ...byClient];
  expect(await outputOf(path.join(__dirname, 'programs/http2.ts'))).toEqual({
    cancelled: expected,
    closed: expected,
    sessionLost: expected,
  });
}, 60_000);

it.each([
  ['has not begun', () => {}],
  ['has ended', (res: http.ServerResponse) => res.end()],
])("holds a body to the call's limit while our own response %s", async (_name, respond) => {
  steadyClock();
  const { url } = await callee(drip());
  let error: unknown;
  const origin = await service(async (_req, res) => {
    const response = await create({ timeoutMs: 200 })(url);
    respond(res);
    error = await failureOf(response.text());
    res.end();
  });
  await fetch(origin);
  await until(() => error);
  expect(error).toMatchObject({ limit: 'call', limitMs: 200 });
});
