import { createReadStream } from 'node:fs';
import http from 'node:http';
import { inspect } from 'node:util';
import { gzipSync } from 'node:zlib';
import axios, { AxiosError } from 'axios';
import NodeFormData from 'form-data';
import { isDeadlineExceeded, RetryBudget, withDeadline } from '../../core/src';
import {
  after,
  brisk,
  callee,
  drip,
  hang,
  outline,
  redirect,
  reply,
  type Step,
} from '../../core/test/outbound/peers';
import {
  afterTest,
  deadOrigin,
  failureOf,
  recordEvents,
  sleep,
  until,
} from '../../core/test/support/servers';
import { deadlineFetch } from '../../fetch/src';
import { deadlineInterceptor } from '../src';
import { ADAPTERS, clientWith, hasFetchAdapter } from './client';

describe.each(ADAPTERS)('on the %s adapter', (adapter) => {
  const create = (options = {}, config = {}) => clientWith(options, { adapter, ...config });

  it.each(['before', 'after'])(
    'counts the time of an interceptor registered %s ours',
    async (order) => {
      const { url, told } = await callee(200);
      const client = axios.create({ adapter, proxy: false });
      const both = [async (config: any) => (await sleep(202), config), deadlineInterceptor()];
      for (const one of order === 'before' ? both : both.reverse())
        client.interceptors.request.use(one);
      await withDeadline(2000, () => client.get(url));
      expect(told()[0]).toBeLessThanOrEqual(1750);
    },
  );

  it('runs other interceptors and transforms once per call', async () => {
    const { url, seen } = await callee(503, 503, 200);
    const client = create({}, { transformRequest: (data: string) => `${data}!` });
    const unwrap = jest.fn((response) => response.data);
    client.interceptors.response.use(unwrap);
    expect(await client.put(url, 'once')).toBe('status 200');
    expect(unwrap).toHaveBeenCalledTimes(1);
    expect(seen.map(({ body }) => body)).toEqual(['once!', 'once!', 'once!']);
  });

  it('retries a status that validateStatus accepts, and resolves with the last', async () => {
    const { url, seen } = await callee(503);
    expect((await create().get(url, { validateStatus: null })).status).toBe(503);
    expect(seen).toHaveLength(3);
  });

  it('adds attempts up when error.config is sent again', async () => {
    const { url, header } = await callee(503);
    const client = create();
    const { config } = await failureOf(client.get(url));
    await failureOf(client.request(config));
    expect(header('x-retry-attempt')).toEqual([undefined, '1', '2', undefined, '1', '2']);
  });

  it.each(['directly', 'around another wrapper'])(
    'loops once if registered twice, %s',
    async (how) => {
      const { url, seen } = await callee(503);
      const client = create();
      client.interceptors.request.use((config) => {
        const inner = axios.getAdapter(config.adapter);
        return how === 'directly' ? config : { ...config, adapter: (final) => inner(final) };
      });
      client.interceptors.request.use(deadlineInterceptor(brisk()));
      await failureOf(client.get(url));
      expect(seen).toHaveLength(3);
    },
  );

  it("hands back the caller's config, free of ours", async () => {
    const { signal } = new AbortController();
    const { config } = await create({ timeoutMs: 5000 }).get((await callee(503, 200)).url, {
      signal,
      timeout: 4000,
    });
    expect(config).toMatchObject({ timeout: 4000 });
    expect(config.signal).toBe(signal);
    expect(Object.keys(config.headers).join()).not.toMatch(/x-/i);
  });

  it("shares axios's timeout between attempts, and keeps its error", async () => {
    const { url, told } = await callee(after(200, 503), hang);
    const events = recordEvents();
    const error = await failureOf(create().get(url, { timeout: 600 }));
    expect(error.message).toMatch(/^timeout of 600 ?ms exceeded/);
    expect(told()[0]).toBe(600);
    expect(told()[1]).toBeLessThanOrEqual(401);
    expect(outline(events)).toEqual(['retry.sent', 'call.expired client']);
  });

  it('names the whole timeout when an attempt beside a hedge reaches it', async () => {
    const { url } = await callee(hang);
    const error = await failureOf(
      create({ hedgeAfterMs: 100, retryOn: () => false }).get(url, { timeout: 300 }),
    );
    expect(error.message).toMatch(/^timeout of 300 ?ms exceeded/);
  });

  it.each([
    ['plain', {}, Buffer.from('some')],
    ['compressed', { 'Content-Encoding': 'gzip' }, gzipSync('some').subarray(0, 14)],
  ])('retries a %s body that breaks off', async (_name, headers, part) => {
    const cut: Step = (res) =>
      res.writeHead(200, headers).write(part, () => setTimeout(() => res.destroy(), 30));
    expect((await create({ timeoutMs: 3000 }).get((await callee(cut, 200)).url)).data).toBe(
      'status 200',
    );
  });

  it('sends a header outside Latin-1 as axios does, with beforeRetry too', async () => {
    const { url, header } = await callee(200, 503, 200);
    const config = { adapter, proxy: false as const, headers: { 'X-File': 'résumé-履歴書.pdf' } };
    const beforeRetry = ({ headers }: any) => headers.set('Signature', headers.get('X-File'));
    const plain = await axios.get(url, config).catch(({ code }) => code);
    const ours = await create({ beforeRetry })
      .get(url, config)
      .catch(({ code }) => code);
    // Older versions refuse such a header.
    if (typeof plain === 'string') return expect(ours).toBe(plain);
    const [sent] = header('x-file');
    expect([header('x-file'), header('signature')[2]]).toEqual([[sent, sent, sent], sent]);
  });

  it('does not retry a body that is too large', async () => {
    const { url, seen } = await callee(200);
    expect((await failureOf(create().get(url, { maxContentLength: 3 }))).message).toMatch(
      /maxContentLength/,
    );
    expect(seen).toHaveLength(1);
  });

  it('is cancelled in a wait by a cancel token', async () => {
    const { url, seen } = await callee(reply(503, { 'Retry-After': '9' }));
    const { token, cancel } = axios.CancelToken.source();
    const failure = failureOf(create({ timeoutMs: 60_000 }).get(url, { cancelToken: token }));
    await until(() => seen[0]?.closed);
    await sleep(30);
    cancel('enough');
    expect(await failure).toMatchObject({ code: 'ERR_CANCELED', message: 'enough' });
  });

  it('limits a stream up to its headers', async () => {
    const { url } = await callee(drip(20));
    const { data } = await create({ timeoutMs: 250 }).get(url, { responseType: 'stream' });
    let bytes = 0;
    for await (const chunk of data) bytes += chunk.length;
    expect(bytes).toBe(20);
  });

  it.each([
    ['refused', hang, { marginMs: 9000 }, undefined],
    ['expired', hang, { timeoutMs: 100 }, undefined],
    ['answered 504', reply(504, { 'X-Deadline-Expired': '1' }), {}, 504],
  ])(
    'rejects a call that was %s with an AxiosError that logs briefly',
    async (_name, step, options, status) => {
      const { url } = await callee(step);
      const config = { headers: { Authorization: 'secret' }, params: { key: 'secret' } };
      const error = await failureOf(
        withDeadline(5000, () => create(options).put(url, 'secret', config)),
      );
      expect(error).toBeInstanceOf(AxiosError);
      expect(error).toMatchObject({ code: 'ECONNABORTED', status: 504, config: { url } });
      expect([isDeadlineExceeded(error), error.response?.status]).toEqual([true, status]);
      const logged = inspect(error, { depth: 9 });
      expect(logged).toContain(`PUT ${url}`);
      expect(logged).toContain('Deadline exceeded');
      expect(logged).not.toContain('secret');
      expect(logged.split('\n').length).toBeLessThan(60);
    },
  );

  it('keeps our headers from an excluded host behind a custom adapter', async () => {
    const outside = await callee(200);
    const { url, told } = await callee(redirect(outside.url));
    const custom = (config: any) => axios.getAdapter(adapter)(config);
    await create(
      { timeoutMs: 900, propagate: ({ origin }: URL) => origin === url },
      { adapter: custom },
    ).get(url);
    expect(told()[0]).toBeGreaterThan(0);
    expect(outside.header('x-timeout-ms')).toEqual([undefined]);
  });
});

describe('on the http adapter', () => {
  it.each([-1, 1e9])(
    'frees the only socket for a retry, with maxContentLength %d',
    async (maxContentLength) => {
      const { url } = await callee((res) => res.writeHead(503).end(Buffer.alloc(8e6)), 200);
      const httpAgent = new http.Agent({ keepAlive: true, maxSockets: 1 });
      afterTest(() => httpAgent.destroy());
      const client = clientWith({ timeoutMs: 3000 }, { httpAgent, maxContentLength });
      expect((await client.get(url, { responseType: 'stream' })).status).toBe(200);
    },
  );

  it('keeps the connection of a stream that was read to its end', async () => {
    const ports = new Set();
    const { url } = await callee((res, req) => (ports.add(req.socket.remotePort), res.end('all')));
    const httpAgent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    afterTest(() => httpAgent.destroy());
    for (let call = 0; call < 3; call++) {
      await (await clientWith().get(url, { httpAgent, responseType: 'stream' })).data.toArray();
    }
    expect(ports.size).toBe(1);
  });

  it.each(['soon', { ms: 5 }])(
    'leaves a timeout of %j for axios to reject',
    async (timeout: any) => {
      const { url } = await callee(200);
      const outcome = (call: Promise<unknown>) =>
        call.then(
          () => 'sent',
          ({ code }) => code,
        );
      const plain = await outcome(axios.get(url, { timeout, proxy: false }));
      expect([plain, await outcome(clientWith().get(url, { timeout }))]).toEqual(
        Array(2).fill('ERR_BAD_OPTION_VALUE'),
      );
    },
  );

  it('reads a timeout with a unit as axios does', async () => {
    const { url, told } = await callee(200);
    await clientWith().get(url, { timeout: '900ms' as never });
    expect(told()).toEqual([900]);
  });

  it('does not resend a form-data', async () => {
    const { url, seen } = await callee(503, 200);
    const form = new NodeFormData();
    form.append('a', 'b');
    expect((await failureOf(clientWith().put(url, form))).response.status).toBe(503);
    expect(seen).toHaveLength(1);
  });

  it('closes the files of a form-data whose call is refused', async () => {
    const file = createReadStream(__filename);
    const form = new NodeFormData();
    form.append('file', file);
    const { url } = await callee(200);
    await failureOf(withDeadline(5000, () => clientWith({ marginMs: 9000 }).put(url, form)));
    await until(() => file.closed);
  });

  it("refreshes the header on a redirect, and calls the user's hook", async () => {
    const target = await callee(200);
    const { url } = await callee((res) => setTimeout(redirect(target.url) as any, 100, res));
    const beforeRedirect = jest.fn();
    await clientWith({ timeoutMs: 2000 }).get(url, { beforeRedirect });
    expect(target.told()[0]).toBeLessThanOrEqual(1901);
    expect(beforeRedirect).toHaveBeenCalledTimes(1);
  });

  it("keeps two instances' retries within 10% of 1,000 failing calls", async () => {
    const [dead, other] = [await callee(503), await callee(503, 200)];
    const httpAgent = new http.Agent({ keepAlive: true });
    afterTest(() => httpAgent.destroy());
    const shared = { budget: undefined };
    const clients = [
      clientWith(shared, { httpAgent }),
      clientWith(shared, { httpAgent, baseURL: dead.url }),
    ];
    const lane = async (index: number) => {
      for (let call = 0; call < 100; call++)
        await failureOf(clients[index % 2]!.get(index % 2 ? '/a' : dead.url));
    };
    await Promise.all(Array.from({ length: 10 }, (_, index) => lane(index)));
    const retries = dead.seen.length - 1000;
    expect(retries).toBeGreaterThan(30);
    expect(retries / dead.seen.length).toBeLessThanOrEqual(0.1);
    expect((await clients[0]!.get(other.url)).status).toBe(200);
  });
});

(hasFetchAdapter ? describe : describe.skip)('on the fetch adapter', () => {
  it('loops once over a deadlineFetch', async () => {
    const { url, seen } = await callee(503);
    await failureOf(
      clientWith({}, { adapter: 'fetch', env: { fetch: deadlineFetch(brisk()) } as any }).get(url),
    );
    expect(seen).toHaveLength(3);
  });

  it("keeps the user's dispatcher under propagate", async () => {
    const dispatch = jest.fn(() => {
      throw new Error('mine');
    });
    const client = clientWith({ propagate: () => true }, { adapter: 'fetch' });
    const error = await failureOf(
      client.get(await deadOrigin(), { fetchOptions: { dispatcher: { dispatch } } }),
    );
    expect(error.cause.message).toBe('mine');
  });
});

it.each([
  [{ baseURL: 'http://a.test/v1/', url: '/x' }, 'http://a.test', 'http://a.test/v1/x'],
  [
    { baseURL: 'http://a.test', url: 'https://me:pw@b.test:8443/x' },
    'https://b.test:8443',
    'https://me:pw@b.test:8443/x',
  ],
  [{ socketPath: '/run/a.sock', url: '/x' }, 'unix:/run/a.sock', 'http://localhost/x'],
  [{ url: '/x' }, 'unknown', undefined],
])('knows where %j goes', async (config, service, href) => {
  const budget = new RetryBudget();
  const propagate = jest.fn((_url: URL) => true);
  const adapter = async () => ({ status: 200 }) as any;
  await clientWith({ budget, propagate }, { adapter }).request(config);
  expect(budget.snapshot()).toMatchObject([{ service }]);
  expect(propagate.mock.calls[0]?.[0].href).toBe(href);
});
