import { once } from 'node:events';
import type { RequestListener } from 'node:http';
import { WebSocket, WebSocketServer } from 'ws';
import { ConnectionTimeoutError, createServer } from '../../src/net';
import { certificate } from '../support/certificate';
import { afterTest, block, sleep, until } from '../support/servers';
import { connect, every, expectNear, GET, SCHEMES, start } from './clients';

const ok: RequestListener = (req, res) => void req.resume().on('end', () => res.end('ok'));
const post = (length: number) =>
  `POST / HTTP/1.1\r\nHost: test\r\nContent-Length: ${length}\r\n\r\n`;
/** More than the kernel's buffers hold. */
const LARGE = Buffer.alloc(48 * 2 ** 20);

describe.each(SCHEMES)('an %s server', (scheme) => {
  describe('readHeaderMs', () => {
    it('answers 408 to a client that drips its headers', async () => {
      const client = await connect((await start(scheme, ok, { readHeaderMs: 300 })).origin);
      client.socket.write('GET / HTTP/1.1\r\nX-Slow: ');
      every(70, () => client.socket.write('a'));
      expectNear(await client.closed, 300);
      expect(client.text).toMatch(/^HTTP\/1.1 408/);
    });

    it('closes a connection that never speaks', async () => {
      const client = await connect((await start(scheme, ok, { readHeaderMs: 300 })).origin);
      expectNear(await client.closed, 300);
    });

    it('spares a slow body, and the wait between two requests', async () => {
      const client = await connect((await start(scheme, ok, { readHeaderMs: 200 })).origin);
      client.socket.write(post(1));
      await sleep(350);
      client.socket.write('a');
      await sleep(350);
      client.socket.write(GET);
      await until(() => client.text.match(/200 OK/g)?.length === 2);
    });
  });

  describe('readMs', () => {
    it('answers 408 to a client that drips its body', async () => {
      const client = await connect((await start(scheme, ok, { readMs: 300 })).origin);
      client.socket.write(post(1000));
      every(70, () => client.socket.write('a'));
      expectNear(await client.closed, 300);
      expect(client.text).toMatch(/^HTTP\/1.1 408/);
    });

    it('limits the headers too, when it is the lower limit', async () => {
      const { origin } = await start(scheme, ok, { readMs: 300, readHeaderMs: Infinity });
      const client = await connect(origin);
      client.socket.write('GET / HT');
      expectNear(await client.closed, 300);
    });
  });

  describe('writeMs', () => {
    it.each<[string, RequestListener]>([
      ['one large body', (_req, res) => res.end(LARGE)],
      [
        'a stream that is still being written',
        (_req, res) => {
          res.write(LARGE);
          every(20, () => res.write('more'));
        },
      ],
    ])('closes on a client that stops reading %s', async (_name, app) => {
      const { server, origin } = await start(scheme, app, { writeMs: 300 });
      const { socket } = await connect(origin);
      socket.pause().write(GET);
      const [, res] = await once(server, 'request');
      const startedAt = performance.now();
      const [[error]] = await Promise.all([once(server, 'clientError'), once(res, 'close')]);
      expectNear(performance.now() - startedAt, 300);
      expect(error).toBeInstanceOf(ConnectionTimeoutError);
      expect(error).toMatchObject({ code: 'ETIMEDOUT', phase: 'write', limitMs: 300 });
    });

    it('is not put off by a client that sends and does not read', async () => {
      const { server, origin } = await start(scheme, (_req, res) => res.write(LARGE), {
        writeMs: 300,
      });
      const { socket } = await connect(origin);
      socket.pause().write(post(1000));
      every(20, () => socket.write('a'));
      const [, res] = await once(server, 'request');
      const startedAt = performance.now();
      await once(res, 'close');
      expectNear(performance.now() - startedAt, 300);
    });

    it('spares a client that takes several limits to read one large write', async () => {
      const { origin } = await start(scheme, (_req, res) => res.end(LARGE), { writeMs: 400 });
      const client = await connect(origin);
      let allowed = 0;
      client.socket.on('data', () => client.bytes > allowed && client.socket.pause()).write(GET);
      every(30, () => {
        allowed += 2 ** 20;
        client.socket.resume();
      });
      await until(() => client.bytes > LARGE.length || client.socket.destroyed, 15_000);
      expect(client.bytes).toBeGreaterThan(LARGE.length);
    });

    it("does not blame the client for the server's blocked loop", async () => {
      const { server, origin } = await start(scheme, (_req, res) => res.end(LARGE), {
        writeMs: 400,
      });
      const client = await connect(origin);
      client.socket.pause().write(GET);
      await once(server, 'request');
      await sleep(100);
      block(500);
      await sleep(1);
      client.socket.resume();
      await until(() => client.bytes > LARGE.length || client.socket.destroyed);
      expect(client.bytes).toBeGreaterThan(LARGE.length);
    });
  });

  describe('idleMs', () => {
    it.each([300, 1200])('closes a kept-alive connection after %d ms', async (idleMs) => {
      const client = await connect((await start(scheme, ok, { idleMs })).origin);
      client.socket.write(GET);
      expectNear(await client.closed, idleMs);
      expect(client.text).toMatch(/^HTTP\/1.1 200/);
    });

    it('spares a slow handler on a reused or pipelined connection', async () => {
      let delayMs = -250;
      const app: RequestListener = (_req, res) =>
        void setTimeout(() => res.end(), (delayMs += 250));
      const client = await connect((await start(scheme, app, { idleMs: 150 })).origin);
      client.socket.once('data', () => client.socket.write(GET + GET)).write(GET);
      await client.closed;
      expect(client.text.match(/200 OK/g)).toHaveLength(3);
    });
  });

  describe('with every limit short', () => {
    const limits = { readHeaderMs: 200, readMs: 200, writeMs: 100, idleMs: 100 };

    it('leaves a quiet event stream open', async () => {
      const app: RequestListener = (_req, res) => {
        res.writeHead(200, { 'Content-Type': 'text/event-stream' }).write('data: first\n\n');
        setTimeout(() => res.end('data: last\n\n'), 600);
      };
      const client = await connect((await start(scheme, app, limits)).origin);
      client.socket.write(GET);
      await client.closed;
      expect(client.text).toContain('data: last');
    });

    it('leaves a WebSocket open, even one that is not being read', async () => {
      const { server, origin } = await start(scheme, ok, limits);
      new WebSocketServer({ server }).on('connection', (peer) =>
        peer.on('message', () => peer.send(LARGE)),
      );
      const client = new WebSocket(origin, { ca: (await certificate()).cert });
      afterTest(() => client.terminate());
      await once(client, 'open');
      client.pause();
      client.send('go');
      await sleep(600);
      client.resume();
      const [message] = await Promise.race([once(client, 'message'), once(client, 'close')]);
      expect(message.length).toBe(LARGE.length);
    });
  });

  describe('close()', () => {
    it('lets a request finish, and does not keep its connection', async () => {
      const app: RequestListener = (_req, res) => void setTimeout(() => res.end('done'), 500);
      const { server, origin } = await start(scheme, app, { readMs: 200 });
      const client = await connect(origin);
      client.socket.write(GET);
      await once(server, 'request');
      await Promise.all([once(server.close(), 'close'), client.closed]);
      expect(client.text).toMatch(/Connection: close.*done$/s);
    });

    it('sends the rest of a large body that had been ended', async () => {
      const { server, origin } = await start(scheme, (_req, res) => res.end(LARGE), {
        readHeaderMs: 300,
      });
      const client = await connect(origin);
      client.socket.pause().write(GET);
      await once(server, 'request');
      await sleep(20);
      server.close();
      client.socket.resume();
      await client.closed;
      expect(client.bytes).toBeGreaterThan(LARGE.length);
    });

    it('serves a request whose headers were on their way', async () => {
      const { server, origin } = await start(scheme, ok);
      const client = await connect(origin);
      client.socket.write(GET.slice(0, 10));
      await sleep(50);
      server.close();
      client.socket.write(GET.slice(10));
      await client.closed;
      expect(client.text).toMatch(/Connection: close.*ok$/s);
    });

    it.each([
      ['headers', 'GET / HT', 300],
      ['body', post(10), 600],
    ])('still limits a client that stalls in its %s', async (_part, sent, limitMs) => {
      const { server, origin } = await start(scheme, ok, { readHeaderMs: 300, readMs: 600 });
      const client = await connect(origin);
      client.socket.write(sent);
      await sleep(50);
      server.close();
      expectNear(await client.closed, limitMs);
    });

    it('keeps connections alive again after another listen()', async () => {
      const { server, origin } = await start(scheme, ok);
      await once(server.close(), 'close');
      await once(server.listen(+new URL(origin).port, '127.0.0.1'), 'listening');
      const client = await connect(origin);
      client.socket.write(GET);
      await until(() => client.text);
      expect(client.text).toContain('Connection: keep-alive');
    });
  });

  it.each([Infinity, 2 ** 31, 2 ** 32 + 50, 2 ** 31 - 1, 5000.5])(
    'does not fire early with limits of %d',
    async (ms) => {
      const limits = { readHeaderMs: ms, readMs: ms, writeMs: ms, idleMs: ms };
      const client = await connect((await start(scheme, ok, limits)).origin);
      await sleep(80);
      client.socket.write(GET);
      await until(() => client.text.includes('200 OK'));
      await sleep(80);
      expect(client.socket.destroyed).toBe(false);
    },
  );
});

describe('a TLS handshake', () => {
  it.each(['stalls', 'drips'])('is closed at readHeaderMs if it %s', async (pace) => {
    const { origin } = await start('https', ok, { readHeaderMs: 300 });
    const client = await connect(origin.replace('https', 'http'));
    if (pace === 'drips') {
      const recordOf512Bytes = Buffer.from([0x16, 3, 1, 2, 0]);
      client.socket.write(recordOf512Bytes);
      every(50, () => client.socket.write(Buffer.from([1])));
    }
    expectNear(await client.closed, 300);
  });
});

describe('options', () => {
  it('has defaults, and announces a second less than the idle limit', async () => {
    const { server, origin } = await start('http', ok);
    expect(server).toMatchObject({ headersTimeout: 5000, requestTimeout: 15_000 });
    const client = await connect(origin);
    client.socket.write(GET);
    await until(() => client.text);
    expect(client.text).toContain('Keep-Alive: timeout=64');
  });

  it('does not round a fraction of a millisecond down to no limit', async () => {
    const client = await connect((await start('http', ok, { readMs: 0.4 })).origin);
    expectNear(await client.closed, 0.4);
  });

  it.each<[any, RegExp]>([
    [{ readMs: 0 }, /readMs must be .*, got 0/],
    [{ writeMs: NaN }, /writeMs must be .*, got NaN/],
    [{ idleMs: '5s' }, /idleMs must be .*, got '5s'/],
    [{ tls: true }, /tls must be an object/],
    [{ readHeadersMs: 1 }, /readHeadersMs must be left out/],
  ])('rejects %j', (options, message) => {
    expect(() => createServer(ok, options)).toThrow(message);
  });

  it('rejects an app that is not a request listener', () => {
    expect(() => createServer({} as any)).toThrow(/app must be a function/);
  });
});
