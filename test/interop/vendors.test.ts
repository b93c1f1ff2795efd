// The recipes for Stripe's and OpenAI's SDKs, pointed at a stub on loopback.

import type { IncomingHttpHeaders, RequestListener } from 'node:http';
import { isDeadlineExceeded, withDeadline } from 'timebound';
import { failureOf, never, serve, until } from '../../packages/core/test/support/servers';
import { pass, steadyClock } from '../../packages/core/test/support/steady-clock';
import { service, within } from './support/service';

/** Loads a recipe anew, with `options` added to the last argument of the SDK's constructor. */
function load(sdk: string, options: object, installedAs = sdk) {
  const construct = (Client: any, args: any[]) =>
    new Client(...args.with(-1, { ...args.at(-1), ...options }));
  const Client = new Proxy(SDKS[installedAs], { construct });
  jest.doMock(sdk, () => ({ __esModule: true, default: Client }));
  jest.resetModules();
  return require(`./recipes/${sdk}`)[sdk];
}

const SDKS: Record<string, any> = {
  stripe: require('stripe'),
  stripe21: require('stripe21'),
  openai: require('openai').default,
};

const stripeAs = (installedAs: string) => (origin: string) => {
  const { hostname: host, port } = new URL(origin);
  process.env.STRIPE_SECRET_KEY = 'sk_test_stub';
  const stripe = load('stripe', { protocol: 'http', host, port, telemetry: false }, installedAs);
  return (options?: object) =>
    stripe.paymentIntents.create({ amount: 100, currency: 'eur' }, ...(options ? [options] : []));
};

const VENDORS = {
  Stripe: stripeAs('stripe'),
  'Stripe 21': stripeAs('stripe21'),
  OpenAI(baseURL: string) {
    const openai = load('openai', { baseURL, apiKey: 'stub' });
    return () => openai.chat.completions.create({ model: 'stub', messages: [] });
  },
};

beforeEach(steadyClock);

const answer =
  (status: number, delayMs = 0): RequestListener =>
  (_req, res) => {
    const body = status === 200 ? { id: 'done' } : { error: { message: 'Down' } };
    const reply = () =>
      res.writeHead(status, { 'Content-Type': 'application/json' }).end(JSON.stringify(body));
    void pass(delayMs).then(reply);
  };

/** A call to a stub that answers with each of `replies` in turn, and then with the last again. */
async function stubbed(
  vendor: (origin: string) => (options?: object) => Promise<any>,
  ...replies: RequestListener[]
) {
  const seen: IncomingHttpHeaders[] = [];
  const stub = { seen, closed: 0 };
  const origin = await serve((req, res) => {
    (replies[seen.length] ?? replies.at(-1))(req.resume(), res);
    seen.push(req.headers);
    res.on('close', () => stub.closed++);
  });
  return Object.assign(stub, { call: vendor(origin) });
}

describe.each(Object.entries(VENDORS))('%s', (name, vendor) => {
  test.each([
    [500, 'false', 1],
    [400, 'true', 3],
  ])(
    'is believed when it says of a %d that a retry is worthwhile: %s',
    async (status, advice, count) => {
      const header = name === 'OpenAI' ? 'X-Should-Retry' : 'Stripe-Should-Retry';
      const { call, seen } = await stubbed(vendor, (req, res) =>
        answer(status)(req, res.setHeader(header, advice)),
      );

      await failureOf(call());

      expect(seen).toHaveLength(count);
    },
  );

  test('is retried, and gets none of our headers on any attempt', async () => {
    const { call, seen } = await stubbed(vendor, answer(503), answer(200));
    const origin = await service(async (_req, res) => res.json(await call()));

    const reply = await fetch(origin, { method: 'POST', headers: { 'X-Priority': 'low' } });

    expect(await reply.json()).toEqual({ id: 'done' });
    const ours = /^x-(timeout|retry|priority|write)/;
    expect(seen.map((headers) => Object.keys(headers).filter((name) => ours.test(name)))).toEqual([
      [],
      [],
    ]);
  });

  test.each<[string, RequestListener]>([
    ['answers 503', answer(503)],
    ['resets the connection', (req) => req.socket.resetAndDestroy()],
  ])('gets three attempts in all when it %s', async (_fault, reply) => {
    const { call, seen } = await stubbed(vendor, reply);

    expect(isDeadlineExceeded(await failureOf(call()))).toBe(false);
    expect(seen).toHaveLength(3);
  });

  test.each<[string, RequestListener]>([
    ['its headers', never],
    [
      'its body',
      (_req, res) => res.writeHead(200, { 'Content-Type': 'application/json' }).write('{'),
    ],
  ])(
    "fails with an error that is known as the deadline's, waiting for %s",
    async (_part, reply) => {
      const stub = await stubbed(vendor, reply);
      let error: unknown;

      await withDeadline(400, async () => (error = await failureOf(stub.call()))).catch(() => {});

      await until(() => error && stub.closed === stub.seen.length);
      expect(isDeadlineExceeded(error)).toBe(true);
    },
  );

  test('is not called without time for it, and the request gets our 504', async () => {
    const { call, seen } = await stubbed(vendor, answer(200));
    const origin = await service(async (_req, res) => res.json(await call()));

    const reply = await fetch(origin, { method: 'POST', ...within(45) });

    expect([reply.status, reply.headers.get('X-Deadline-Expired'), seen]).toEqual([504, '1', []]);
  });
});

describe.each(['Stripe', 'Stripe 21'] as const)('%s', (name) => {
  test('gives each charge an idempotency key, which its retries share', async () => {
    const { call, seen } = await stubbed(VENDORS[name], answer(503), answer(200));

    await call();
    await call();
    await call({ idempotencyKey: 'mine' });

    const [first, retried, second, own] = seen.map((headers) => headers['idempotency-key']);
    expect([first, second]).toEqual([expect.any(String), expect.any(String)]);
    expect([retried, own]).toEqual([first, 'mine']);
    expect(second).not.toBe(first);
  });
});

test.each([
  ["Stripe's charge is seen through", VENDORS.Stripe, 'done'],
  ["OpenAI's completion is given up", VENDORS.OpenAI, 'out of time'],
])('past the deadline of a POST, %s', async (_name, vendor, expected) => {
  const { call } = await stubbed(vendor, answer(200, 1000));
  let outcome: string | undefined;
  const origin = await service(async (_req, res) => {
    const { id } = await call().catch((error) => {
      outcome = isDeadlineExceeded(error) ? 'out of time' : error;
      throw error;
    });
    res.end((outcome = id));
  });

  expect((await fetch(origin, { method: 'POST', ...within(500) })).status).toBe(504);

  await until(() => outcome);
  expect(outcome).toBe(expected);
});
