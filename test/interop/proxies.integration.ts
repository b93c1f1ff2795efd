// The settings that the manual recommends, read from it, beside those that it warns against.

import type { RequestHandler } from 'express';
import {
  deadOrigin,
  failureOf,
  never,
  sleep,
  until,
} from '../../packages/core/test/support/servers';
import { blockOf } from '../support/markdown';
import { haproxy, nginx, POSING_AS } from './support/proxies';
import { service, within } from './support/service';

const NGINX = blockOf('docs/interop.md', 'nginx');
const HAPROXY = blockOf('docs/interop.md', 'haproxy');

const RECOMMENDED = {
  nginx: (origins: string[]) => nginx(origins, { proxy: NGINX }),
  HAProxy: (origins: string[]) => haproxy(origins, { proxy: HAPROXY, server: 'check' }),
};

const OUTSIDER = { [POSING_AS]: '203.0.113.7' };

/** Two healthy instances behind a proxy. They stall on `/slow`. */
async function pair(proxy: (origins: string[]) => Promise<string>) {
  let stalls = 0;
  const instance = (name: string): RequestHandler => {
    return (req, res) => (req.path === '/slow' ? (stalls++, never()) : res.send(name));
  };
  const origin = await proxy([await service(instance('a')), await service(instance('b'))]);
  const get = async (path: string, init?: RequestInit) => {
    const reply = await fetch(origin + path, init);
    return { status: reply.status, text: await reply.text() };
  };
  return {
    get,
    /** How often the handler runs for one request that runs out of time. */
    async runsOfSlowRequest() {
      expect((await get('/slow', within(200))).status).toBe(504);
      return stalls;
    },
    /** The instances that still get requests. */
    async inRotation() {
      const names = new Set<string>();
      for (let i = 0; i < 6; i++) names.add((await get('/')).text);
      return ['a', 'b'].filter((name) => names.has(name));
    },
  };
}

/** Sends requests that have no time left. */
async function impatient({ get }: Awaited<ReturnType<typeof pair>>, count: number) {
  for (let i = 0; i < count; i++) await get('/', within(0));
}

describe.each(Object.entries(RECOMMENDED))('%s as recommended', (_name, proxy) => {
  test('keeps every instance, however many 504s they send', async () => {
    const fleet = await pair(proxy);

    await impatient(fleet, 100);

    expect(await fleet.inRotation()).toEqual(['a', 'b']);
  });

  test('runs a request that is out of time once', async () => {
    expect(await (await pair(proxy)).runsOfSlowRequest()).toBe(1);
  });

  test('passes over an instance that is down', async () => {
    const origin = await proxy([await deadOrigin(), await service((_req, res) => res.end())]);

    for (let i = 0; i < 4; i++) expect((await fetch(origin)).status).toBe(200);
  });

  test('passes on a hang-up', async () => {
    const user = new AbortController();
    let signal: AbortSignal | undefined;
    const origin = await proxy([
      await service((req) => ((signal = req.deadline.signal), user.abort())),
    ]);

    await failureOf(fetch(origin, { signal: user.signal }));

    await until(() => signal!.aborted);
  });

  test.each([
    [200, 'an outsider', {}, OUTSIDER],
    [
      200,
      'an outsider who claims a private address',
      {},
      { ...OUTSIDER, 'X-Forwarded-For': '10.0.0.1' },
    ],
    [504, 'an insider', {}, {}],
    [504, 'an outsider, under trustHeader: true', { trustHeader: true }, OUTSIDER],
  ])('gives %i for no time left from %s', async (status, _who, options, from) => {
    const origin = await proxy([await service((_req, res) => res.end(), options)]);

    expect((await fetch(origin, { headers: { ...within(0).headers, ...from } })).status).toBe(
      status,
    );
  });
});

test.each([
  ['nginx', nginx],
  ['HAProxy', haproxy],
])("%s, left to hide the client, gets an outsider's deadline obeyed", async (_name, proxy) => {
  const origin = await proxy([await service((_req, res) => res.end())]);

  expect((await fetch(origin, { headers: { ...within(0).headers, ...OUTSIDER } })).status).toBe(
    504,
  );
});

describe('nginx with proxy_next_upstream http_504', () => {
  const proxy = 'proxy_next_upstream error timeout http_504;';

  test('takes a healthy instance out for one request with no time left', async () => {
    const fleet = await pair((origins) => nginx(origins, { proxy }));

    await impatient(fleet, 1);

    expect(await fleet.inRotation()).toHaveLength(1);
  });

  test('keeps it with max_fails=0, but still runs a request on each instance', async () => {
    const fleet = await pair((origins) => nginx(origins, { proxy, server: 'max_fails=0' }));

    expect(await fleet.runsOfSlowRequest()).toBe(2);
    expect(await fleet.inRotation()).toEqual(['a', 'b']);
  });
});

describe('HAProxy', () => {
  test.each(['504', 'all-retryable-errors'])(
    'with retry-on %s runs a request four times',
    async (when) => {
      const fleet = await pair((origins) => haproxy(origins, { proxy: `retry-on ${when}` }));

      expect(await fleet.runsOfSlowRequest()).toBe(4);
    },
  );

  test('with observe layer7 takes every healthy instance out', async () => {
    const fleet = await pair((origins) =>
      haproxy(origins, { server: 'check inter 1m observe layer7' }),
    );

    await impatient(fleet, 100);

    expect(await fleet.inRotation()).toEqual([]);
  });

  test('without abortonclose keeps a hang-up to itself', async () => {
    const user = new AbortController();
    let signal: AbortSignal | undefined;
    const origin = await haproxy([
      await service((req) => ((signal = req.deadline.signal), user.abort())),
    ]);

    await failureOf(fetch(origin, { signal: user.signal }));
    await sleep(300);

    expect(signal!.aborted).toBe(false);
  });
});
