import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import { brotliDecompressSync } from 'node:zlib';
import compression from 'compression';
import { deadline } from '../../src/http';
import { client } from '../support/backend';
import { EXPRESSES, limited, LONG_MS, SERVERS, type Visit } from '../support/frameworks';
import { afterTest, never, serve, sleep, until } from '../support/servers';
import { visit } from '../support/visitors';
import { callee } from './callee';

const limitMs = 20;
const EVENTS = { 'Content-Type': 'text/event-stream; charset=utf-8' };

const BEGINNINGS: [string, (res: any) => unknown][] = [
  ['is an event stream', (res) => res.writeHead(200, EVENTS)],
  ['is flushed', (res) => res.writeHead(200).flushHeaders()],
  ['is written to', (res) => res.writeHead(200).write(' ')],
];

const outlast = (begin: (res: any) => unknown) => async (visit: Visit) => {
  begin(visit.res);
  await sleep(limitMs + 20);
  visit.res.end('whole');
};

describe.each(SERVERS)('a response after writeHead, on $name', ({ listener, family }) => {
  test('gets the 504 if nothing is sent, and its call is aborted', async () => {
    const { hanging, seen } = await callee();
    const handler = ({ req, res }: Visit) => {
      res.writeHead(200, { 'Access-Control-Allow-Origin': '*', 'Set-Cookie': 'a=1' });
      return client.get(hanging({ req, res }));
    };
    const { status, headers, text } = await visit(
      await serve(listener({ limitMs: LONG_MS }, handler)),
    );
    expect([status, JSON.parse(text).status]).toEqual([504, 504]);
    expect([headers['access-control-allow-origin'], headers['set-cookie']]).toEqual([
      '*',
      undefined,
    ]);
    await until(() => seen[0].outcome === 'cut');
  });

  test('gets a 504 with a body, though it was to have none', async () => {
    const handler = ({ res }: Visit) => (res.writeHead(204), never());
    const { text } = await visit(await serve(listener({ limitMs }, handler)));
    expect(JSON.parse(text).status).toBe(504);
  });

  test.each(BEGINNINGS)('outlives the limit if it %s', async (_name, begin) => {
    const reply = await visit(await serve(listener({ limitMs }, outlast(begin))));
    expect([reply.status, reply.text.trim()]).toEqual([200, 'whole']);
  });

  test('outlives the limit if an encoder that we cannot see into holds its body', async () => {
    const hold = (res) => (res.writeHead(200, { 'Content-Encoding': 'x-own' }).write = () => true);
    expect((await visit(await serve(listener({ limitMs }, outlast(hold))))).status).toBe(200);
  });

  if (family === 'express') return;

  describe('over HTTP/2', () => {
    async function request(handler: (visit: Visit) => unknown, ms = limitMs) {
      const server = http2.createServer(listener({ limitMs: ms }, handler) as any);
      const session = http2.connect(await serve(server));
      afterTest(() => session.destroy());
      return (await session.request().toArray()).join('').trim();
    }

    test('is reset if only its head is sent, and its call is aborted', async () => {
      const { hanging, seen } = await callee();
      const handler = (visit: Visit) => (visit.res.writeHead(200), client.get(hanging(visit)));
      await expect(request(handler, LONG_MS)).rejects.toMatchObject({
        code: 'ERR_HTTP2_STREAM_ERROR',
      });
      await until(() => seen[0].outcome === 'cut');
    });

    test.each(BEGINNINGS)('outlives the limit if it %s', async (_name, begin) => {
      expect(await request(outlast(begin))).toBe('whole');
    });
  });
});

describe.each(EXPRESSES)('behind compression on $name', ({ app }) => {
  async function get(handler: (visit: Visit) => unknown) {
    const built = app().deadline({ limitMs: LONG_MS });
    built.native.use(compression());
    const origin = await serve(built.handle(limited(limitMs, handler)));
    const [res] = await once(
      http.get(origin, { headers: { 'Accept-Encoding': 'br' } }),
      'response',
    );
    return { res, body: Buffer.concat(await res.toArray()) };
  }

  test('a body that is still in the compressor has begun', async () => {
    const { body } = await get(outlast((res) => res.type('text').write('the ')));
    expect(`${brotliDecompressSync(body)}`).toBe('the whole');
  });

  test('a head with no body has not', async () => {
    const { res, body } = await get(({ res }) => void res.type('text').writeHead(200));
    expect([res.headers['content-encoding'], JSON.parse(`${body}`).status]).toEqual([
      undefined,
      504,
    ]);
  });
});

test('a request that is refused on arrival gets the 504 in place of a stored head', async () => {
  const listener = deadline({ limitMs: LONG_MS }, never);
  const origin = await serve((req, res) => listener(req, res.writeHead(200)));
  expect((await visit(origin, { headers: { 'X-Timeout-Ms': 0 } })).status).toBe(504);
});
