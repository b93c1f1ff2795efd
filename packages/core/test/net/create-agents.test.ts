import { once } from 'node:events';
import http, { type RequestListener } from 'node:http';
import net from 'node:net';
import axios from 'axios';
import { currentDeadline, withDeadline, withoutDeadline } from '../../src';
import { type Agents, ConnectionTimeoutError, createAgents } from '../../src/net';
import { block, deadOrigin, failureOf, serve, sleep, until } from '../support/servers';
import { skippableClock } from '../support/skippable-clock';
import { expectNear, SCHEMES } from './clients';
import { agentsWith, bodyOf, delayedLookup, delayedRelay, named, peer, request } from './peers';

const ok: RequestListener = (req, res) => void req.resume().on('end', () => res.end('ok'));

type Post = (url: string, agents: Agents) => Promise<string>;

const viaAxios =
  (config: object): Post =>
  async (url, agents) =>
    (await axios.post(url, 'order', { ...agents, proxy: false, ...config })).data;

const CLIENTS: Array<[string, Post]> = [
  ['node:http', (url, agents) => bodyOf(request(url, agents, { method: 'POST' }).end('order'))],
  ['axios', viaAxios({})],
  ['axios with a timeout', viaAxios({ timeout: 10_000 })],
  ['axios without redirects', viaAxios({ maxRedirects: 0 })],
  ['axios without redirects, with a timeout', viaAxios({ maxRedirects: 0, timeout: 10_000 })],
];

async function expectTimeout(call: () => Promise<unknown>, phase: string, limitMs: number) {
  const startedAt = performance.now();
  const error = await failureOf(call());
  expectNear(performance.now() - startedAt, limitMs);
  expect(error.code).toBe('ETIMEDOUT');
  expect(error.message).toContain(`${phase}Ms of ${limitMs} ms`);
  expect(error.cause ?? error).toBeInstanceOf(ConnectionTimeoutError);
  expect(error.cause ?? error).toMatchObject({ phase, limitMs });
}

describe.each(CLIENTS)('through %s', (_client, post) => {
  it('gives up on a handshake, and sends nothing when the server wakes', async () => {
    const app = jest.fn(ok);
    const { origin, connections } = await peer('https', app);
    let gaveUp = false;
    const relay = await delayedRelay(origin, () => gaveUp);
    const agents = await agentsWith({ tlsMs: 100 });
    await expectTimeout(() => post(relay, agents), 'tls', 100);
    gaveUp = true;
    await until(() => connections[0]?.destroyed);
    expect(app).not.toHaveBeenCalled();
  });

  describe.each(SCHEMES)('over %s', (scheme) => {
    it('gives up on connecting, and sends nothing when the lookup answers', async () => {
      const { origin, connections } = await peer(scheme, ok);
      let gaveUp = false;
      const agents = await agentsWith({ connectMs: 80, lookup: delayedLookup(() => gaveUp) });
      await expectTimeout(() => post(named(origin), agents), 'connect', 80);
      gaveUp = true;
      await sleep(50);
      expect(connections).toHaveLength(0);
    });

    it('gives up on response headers, also on a reused connection, and closes it', async () => {
      const { origin, connections } = await peer(scheme, (req, res) => {
        if (req.url === '/') res.end();
        else res.writeProcessing();
      });
      const agents = await agentsWith({ responseHeaderMs: 150 });
      await post(origin, agents);
      await expectTimeout(() => post(`${origin}/hang`, agents), 'responseHeader', 150);
      expect(connections).toHaveLength(1);
      await until(() => connections[0]!.destroyed);
    });

    it('reuses a connection, spares a slow response on it, and closes it once idle', async () => {
      let endedAt = 0;
      const { origin, connections } = await peer(scheme, async (req, res) => {
        if (req.url === '/slow') {
          await sleep(250);
          res.write('slow ');
          await sleep(300);
        }
        endedAt = performance.now();
        res.end('ok');
      });
      const limits = { connectMs: 200, tlsMs: 400, responseHeaderMs: 500, idleMs: 150 };
      const agents = await agentsWith(limits);
      await post(origin, agents);
      expect(await post(`${origin}/slow`, agents)).toBe('slow ok');
      expect(connections).toHaveLength(1);
      await until(() => connections[0]!.destroyed);
      expectNear(performance.now() - endedAt, 150);
    });
  });
});

it('does not blame the peer for a stall of our loop during the lookup', async () => {
  const { origin } = await peer('http', ok);
  const agents = await agentsWith({ connectMs: 100, family: 4 });
  const body = bodyOf(request(named(origin), agents).end());
  block(150);
  expect(await body).toBe('ok');
});

describe('responseHeaderMs', () => {
  it('does not count a slow upload, or the wait for a free connection', async () => {
    const { origin } = await peer('http', ok);
    const agents = await agentsWith({ responseHeaderMs: 200, maxSockets: 1 });
    const upload = request(origin, agents, { method: 'POST' });
    upload.write('first half');
    setTimeout(() => upload.end('second half'), 400);
    const queued = request(origin, agents).end();
    expect(await Promise.all([bodyOf(upload), bodyOf(queued)])).toEqual(['ok', 'ok']);
  });

  it('does not count the handshake', async () => {
    const relay = await delayedRelay((await peer('https', ok)).origin, 400);
    const agents = await agentsWith({ responseHeaderMs: 200 });
    expect(await bodyOf(request(relay, agents).end())).toBe('ok');
  });

  it('takes a response that arrived while the loop was blocked', async () => {
    const { origin } = await peer('http', (_req, res) => {
      res.end('ok');
      setImmediate(() => block(200));
    });
    const agents = await agentsWith({ responseHeaderMs: 100 });
    expect(await bodyOf(request(origin, agents).end())).toBe('ok');
  });

  it('frees the connection of a response that nobody listens for', async () => {
    const { origin } = await peer('http', ok);
    const agents = await agentsWith({ responseHeaderMs: 1000 });
    request(origin, agents).end();
    await until(() => Object.keys(agents.httpAgent.freeSockets).length === 1);
  });

  it('leaves an upgraded connection open', async () => {
    const { server, origin } = await peer('http', ok);
    const headers = { Connection: 'Upgrade', Upgrade: 'echo' };
    server.on('upgrade', (_req, socket) => {
      socket.write('HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n');
      socket.pipe(socket);
    });
    const agents = await agentsWith({ responseHeaderMs: 150, idleMs: 50 });
    const [, socket] = await once(request(origin, agents, { headers }).end(), 'upgrade');
    await sleep(300);
    socket.write('still here');
    expect(String(await once(socket, 'data'))).toBe('still here');
  });
});

describe('the pool', () => {
  it("closes an idle connection a second before the server's hint", async () => {
    const { origin, connections } = await peer('http', (_req, res) =>
      res.setHeader('Keep-Alive', 'timeout=2').end(),
    );
    const startedAt = performance.now();
    await bodyOf(request(origin, await agentsWith({ idleMs: Infinity })).end());
    await until(() => connections[0]!.destroyed);
    expectNear(performance.now() - startedAt, 1000);
  });

  it('keeps no more than maxIdlePerHost', async () => {
    const { origin, connections } = await peer('http', ok);
    const agents = await agentsWith({ maxIdlePerHost: 2 });
    await Promise.all([1, 2, 3, 4, 5].map(() => bodyOf(request(origin, agents).end())));
    await until(() => connections.filter((socket) => socket.destroyed).length >= 3);
    expect(Object.values(agents.httpAgent.freeSockets).flat()).toHaveLength(2);
  });

  it('gives a queued request a connection after the one before it timed out', async () => {
    const url = named((await peer('http', ok)).origin);
    const lookup = delayedLookup(9000, 9000);
    const agents = await agentsWith({ connectMs: 150, maxSockets: 1, lookup });
    const calls = [1, 2, 3].map(() => bodyOf(request(url, agents).end()).catch((e) => e.phase));
    expect(await Promise.all(calls)).toEqual(['connect', 'connect', 'ok']);
  });

  it('survives the timeout of a connection whose request was withdrawn', async () => {
    const url = named((await peer('http', ok)).origin);
    const agents = await agentsWith({ connectMs: 20_000, lookup: delayedLookup(9000) });
    await once(request(url, agents).destroy(), 'error');
    const skip = skippableClock();
    // The limit runs out in steps, each with a timer of its own.
    for (let step = 0; step < 25; step++) await sleep(10).then(() => skip(20_000));
    expect(await bodyOf(request(url, agents).end())).toBe('ok');
  });

  it("emits `timeout` for Node's option of that name, and never for idleMs", async () => {
    const { origin } = await peer('http', (_req, res) => void setTimeout(() => res.end(), 250));
    for (const [options, times] of [
      [{ idleMs: 100 }, 0],
      [{ timeout: 100 }, 2],
    ] as const) {
      const agents = await agentsWith(options);
      const onTimeout = jest.fn();
      await bodyOf(request(origin, agents).on('timeout', onTimeout).end());
      await bodyOf(request(origin, agents).on('timeout', onTimeout).end());
      expect(onTimeout).toHaveBeenCalledTimes(times);
    }
  });

  it.each([0, 5])("leaves axios's own timeout alone (maxRedirects: %d)", async (maxRedirects) => {
    const { origin } = await peer('http', () => {});
    const post = viaAxios({ maxRedirects, timeout: 100 });
    const error = await failureOf(post(origin, await agentsWith()));
    expect(error).toMatchObject({ code: 'ECONNABORTED', message: 'timeout of 100ms exceeded' });
  });
});

describe("through Node's proxy support", () => {
  async function tunnelAgents(to: string) {
    const proxy = http.createServer().on('connect', (_req, socket) => {
      const upstream = net.connect(+new URL(to).port, '127.0.0.1').on('error', () => {});
      socket.on('error', () => {}).write('HTTP/1.1 200 OK\r\n\r\n');
      socket.pipe(upstream).pipe(socket);
    });
    return agentsWith({ tlsMs: 300, proxyEnv: { HTTPS_PROXY: await serve(proxy) } } as any);
  }

  it('lifts tlsMs once the tunnel is secure', async () => {
    const { origin } = await peer('https', (_, res) => void setTimeout(() => res.end('ok'), 500));
    expect(await bodyOf(request(origin, await tunnelAgents(origin)).end())).toBe('ok');
  });

  it('gives up on a handshake inside the tunnel', async () => {
    const relay = await delayedRelay((await peer('https', ok)).origin, 9000);
    const agents = await tunnelAgents(relay);
    await expectTimeout(() => bodyOf(request(relay, agents).end()), 'tls', 300);
  });
});

describe.each(SCHEMES)('the deadline, over %s', (scheme) => {
  it("is each request's own on a shared connection, and never the socket's", async () => {
    const { origin, connections } = await peer(scheme, (_req, res) => {
      res.write('a');
      setTimeout(() => res.end('b'), 20);
    });
    const agents = await agentsWith({ maxSockets: 1, idleMs: 100 });
    const socketSaw = new Set();
    const call = async () => {
      const seen = new Set();
      const note = () => seen.add(currentDeadline());
      const req = request(origin, agents).end();
      req.on('socket', (socket) => socket.on('close', () => socketSaw.add(currentDeadline())));
      req.on('response', note).on('response', (res) => res.on('data', note).on('end', note));
      await once(req, 'close');
      expect(seen.size).toBe(1);
      expect([...seen][0]).toBe(currentDeadline());
    };
    await withDeadline(9000, async () => {
      await Promise.all([call(), withDeadline(8000, call), withoutDeadline(call)]);
      await withDeadline(7000, call);
      await until(() => socketSaw.size);
    });
    expect(connections).toHaveLength(1);
    expect([...socketSaw]).toEqual([undefined]);
  });

  it("is ambient in a request's error listener", async () => {
    const agents = await agentsWith({ responseHeaderMs: 50 });
    const refusing = (await deadOrigin()).replace('http', scheme);
    for (const url of [refusing, (await peer(scheme, () => {})).origin]) {
      await withDeadline(9000, async (deadline) => {
        const req = request(url, agents).end();
        const seen = await new Promise((done) => req.on('error', () => done(currentDeadline())));
        expect(seen).toBe(deadline);
      });
    }
  });
});

describe('options', () => {
  it('passes others on to both agents', () => {
    for (const agent of Object.values(createAgents({ maxSockets: 7, keepAlive: undefined }))) {
      expect(agent).toMatchObject({ maxSockets: 7, maxFreeSockets: 64, keepAlive: true });
    }
  });

  it('still verifies certificates', async () => {
    const { origin } = await peer('https', ok);
    const error = await failureOf(bodyOf(request(origin, createAgents()).end()));
    expect(error.code).toBe('DEPTH_ZERO_SELF_SIGNED_CERT');
  });

  it.each([Infinity, 2 ** 31, 2 ** 32 + 1, 5000.5])('takes limits of %d', async (ms) => {
    const { origin, connections } = await peer('https', ok);
    const limits = { connectMs: ms, tlsMs: ms, responseHeaderMs: ms, idleMs: ms };
    const agents = await agentsWith({ ...limits, lookup: delayedLookup(20) });
    await bodyOf(request(named(origin), agents).end());
    await sleep(30);
    await bodyOf(request(named(origin), agents).end());
    expect(connections).toHaveLength(1);
  });

  it.each<[any, RegExp]>([
    [null, /options must be an object/],
    [{ connectMs: 0 }, /connectMs must be .*, got 0/],
    [{ tlsMs: '2s' }, /tlsMs must be .*, got '2s'/],
    [{ maxIdlePerHost: 0 }, /maxIdlePerHost must be an integer of 1 or more/],
    [{ conectMs: 100 }, /conectMs must be left out/],
    [{ maxFreeSockets: 8 }, /maxFreeSockets must be left out .*maxIdlePerHost/],
  ])('rejects %j', (options, message) => {
    expect(() => createAgents(options)).toThrow(message);
  });
});
