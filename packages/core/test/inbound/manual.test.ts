import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { LIFECYCLE } from '../../src/inbound/request/phases';
import { client } from '../support/backend';
import { LONG_MS } from '../support/frameworks';
import { failureOf, serve, sleep, until } from '../support/servers';
import { visit } from '../support/visitors';
import { callee } from './callee';
import { deadline } from './recipes/adapter';

jest.mock('timebound/http', () => require('../../src/http'), { virtual: true });

test('the manual draws every transition of the lifecycle, and no other', () => {
  const page = readFileSync(require.resolve('../../../../docs/adapters.md'), 'utf8');
  const drawn = [...page.matchAll(/^ +(\w+)-->(\w+): (.*)$/gm)].flatMap(([, from, to, events]) =>
    events.split(', ').map((event) => `${from} ${event} ${to}`),
  );
  const real = Object.entries(LIFECYCLE).flatMap(([from, transitions]) =>
    Object.entries(transitions).map(([event, to]) => `${from} ${event} ${to}`),
  );
  expect(drawn.sort()).toEqual(real.sort());
});

test("a framework may go on to reply once the manual's adapter has refused a request", async () => {
  const middleware = deadline({ limitMs: 5000 });
  let replied;
  const origin = await serve((req, res) => {
    replied = middleware(req, res, async () => {}).then(() => void res.writeHead(404).end('none'));
  });
  expect((await visit(origin, { headers: { 'X-Timeout-Ms': 0 } })).status).toBe(504);
  await expect(replied).resolves.toBeUndefined();
});

test("the manual's adapter serves a request, and times one out", async () => {
  const { url, hanging } = await callee();
  const middleware = deadline({ limitMs: 5000 });
  const chains: Promise<void>[] = [];
  const origin = await serve((req, res) => {
    const target = req.url === '/quick' ? url + req.url : hanging({ req, res });
    chains.push(middleware(req, res, async () => void res.end((await client.get(target)).data)));
  });
  expect((await visit(`${origin}/quick`)).text).toBe('/quick');
  expect((await visit(origin)).status).toBe(504);
  await expect(Promise.all(chains)).resolves.toHaveLength(2);
});

describe("after a hang-up that stops a request at once, the manual's adapter", () => {
  const middleware = deadline({ limitMs: LONG_MS, cancelOnDisconnect: true });
  const hangUp = (req) => once(req.socket.destroy(), 'close');

  test.each([
    ['waits for no handler if none has started', hangUp, ['returned']],
    ['waits for a handler that has started', () => {}, ['handled', 'returned']],
  ])('%s', async (_name, earlierMiddleware, expected) => {
    const log: string[] = [];
    const origin = await serve(async (req, res) => {
      await earlierMiddleware(req);
      await middleware(req, res, async () => {
        await hangUp(req);
        await sleep(5);
        log.push('handled');
      });
      log.push('returned');
    });
    await failureOf(visit(origin));
    await until(() => log.includes('returned'));
    expect(log).toEqual(expected);
  });
});
