import type { RequestListener } from 'node:http';
import axios from 'axios';
import { deadlineInterceptor } from '../../../axios/src';
import { RetryBudget } from '../../src/outbound/budget';
import type { AgentsOptions } from '../../src/net';
import { failureOf, recordEvents, sleep } from '../support/servers';
import { agentsWith, delayedLookup, delayedRelay, named, peer } from './peers';

/** A server that lists the bodies that it has received, and then lets `reply` answer. */
async function shop(scheme: string, reply: RequestListener = (_req, res) => res.end('placed')) {
  const orders: string[] = [];
  const { origin } = await peer(scheme, async (req, res) => {
    orders.push((await req.toArray()).join(''));
    reply(req, res);
  });
  return { origin, orders };
}

async function clientWith(options: AgentsOptions, config: object = {}) {
  const client = axios.create({ ...(await agentsWith(options)), proxy: false, ...config });
  client.interceptors.request.use(deadlineInterceptor({ budget: new RetryBudget() }));
  return client;
}

describe.each([{}, { maxRedirects: 0 }, { timeout: 10_000 }])('a POST with %j', (config) => {
  it('is retried after a connect timeout, and arrives once', async () => {
    const { origin, orders } = await shop('http');
    const events = recordEvents();
    const lookup = delayedLookup(() => events.length > 0);
    const client = await clientWith({ connectMs: 200, lookup }, config);
    expect((await client.post(named(origin), 'order')).data).toBe('placed');
    expect(events).toMatchObject([{ type: 'retry.sent', code: 'ETIMEDOUT' }]);
    await sleep(300);
    expect(orders).toEqual(['order']);
  });

  it('is retried after a TLS timeout, and arrives once', async () => {
    const { origin, orders } = await shop('https');
    const client = await clientWith({ tlsMs: 300 }, config);
    const events = recordEvents();
    const relay = await delayedRelay(origin, () => events.length > 0);
    expect((await client.post(relay, 'order')).data).toBe('placed');
    expect(events).toMatchObject([{ type: 'retry.sent', code: 'ETIMEDOUT' }]);
    await sleep(300);
    expect(orders).toEqual(['order']);
  });

  it('is not retried after a response-header timeout', async () => {
    const { origin, orders } = await shop('http', () => {});
    const client = await clientWith({ responseHeaderMs: 150 }, config);
    const events = recordEvents();
    const error = await failureOf(client.post(origin, 'order'));
    expect(error).toMatchObject({ code: 'ETIMEDOUT', cause: { phase: 'responseHeader' } });
    expect(events).toMatchObject([{ type: 'retry.refused', reason: 'unsafe' }]);
    expect(orders).toEqual(['order']);
  });
});

it('does not retry a POST whose redirect led to a connect timeout', async () => {
  const receipts = named((await shop('http')).origin);
  const { origin, orders } = await shop('http', (_req, res) =>
    res.writeHead(303, { Location: receipts }).end(),
  );
  const client = await clientWith({ connectMs: 200, lookup: delayedLookup(9000) });
  expect((await failureOf(client.post(origin, 'order'))).cause.phase).toBe('connect');
  expect(orders).toEqual(['order']);
});

it('retries a GET after a response-header timeout', async () => {
  const { origin, orders } = await shop('http', (_req, res) => orders.length > 1 && res.end('ok'));
  const client = await clientWith({ responseHeaderMs: 200 });
  expect((await client.get(origin)).data).toBe('ok');
});
