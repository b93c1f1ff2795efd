import { EventEmitter, once } from 'node:events';
import type { IncomingHttpHeaders } from 'node:http';
import { buildSchema, parse } from 'graphql';
import { Redis } from 'ioredis';
import { bulkhead, withDeadline } from 'timebound';
import { deadlineFetch } from 'timebound/fetch';
import {
  afterTest,
  never,
  recordEvents,
  serve,
  sleep,
  until,
} from '../../packages/core/test/support/servers';
import { createApp } from './recipes/apollo';
import { graphql } from './recipes/graphql-client';
import { useRedis } from './support/redis';
import { service, within } from './support/service';

const address = useRedis();
const QUERY = parse('{ first }');
const MUTATION = parse('mutation { first }');

/** Serves the recipe. Queries and mutations have the same resolvers. */
async function apollo(first: () => unknown) {
  const fields = '{ first: String, quick: String }';
  const schema = buildSchema(`type Query ${fields} type Mutation ${fields}`);
  for (const type of [schema.getQueryType()!, schema.getMutationType()!]) {
    type.getFields().first!.resolve = first;
    type.getFields().quick!.resolve = () => 'here';
  }
  return `${await serve(await createApp(schema))}/graphql`;
}

function post(url: string, query: string, init?: { headers: object }) {
  const headers = { 'Content-Type': 'application/json', ...init?.headers };
  return fetch(url, { method: 'POST', headers, body: JSON.stringify({ query }) });
}

/** A resolver that takes one step, and another when the test says so. */
function twoSteps(firstStep: () => Promise<unknown>) {
  const test = new EventEmitter();
  const mayGoOn = once(test, 'go on');
  async function resolve() {
    await firstStep();
    await mayGoOn;
    test.emit('second', await withDeadline(5000, () => 'ran').catch(() => 'stopped'));
  }
  return { resolve, second: async () => (test.emit('go on'), (await once(test, 'second'))[0]) };
}

describe('a server', () => {
  test.each([
    ['a query is stopped', '{ first }', 'stopped'],
    ['a mutation is seen through', 'mutation { first }', 'ran'],
  ])('beside a driver that timebound cannot read, %s', async (_name, query, outcome) => {
    const redis = new Redis(address);
    afterTest(() => redis.disconnect());
    const steps = twoSteps(() => redis.incr('visits'));

    const reply = await post(await apollo(steps.resolve), query);

    expect(reply.status).toBe(504);
    expect(await steps.second()).toBe(outcome);
  });

  test('a query that has queried another GraphQL service is stopped', async () => {
    const callee = await apollo(() => 'found');
    const steps = twoSteps(() => graphql(callee, QUERY));

    await post(await apollo(steps.resolve), '{ first }');

    expect(await steps.second()).toBe('stopped');
  });

  test('a query whose call uses up its time gets a 504, and the call is aborted', async () => {
    let aborted = false;
    const callee = await serve((_req, res) => res.on('close', () => (aborted = true)));

    const reply = await post(await apollo(() => deadlineFetch()(callee)), '{ first }');

    expect(reply.status).toBe(504);
    await until(() => aborted);
  });

  test.each([
    ['nothing to show is a 504', '{ first }', 504, { first: null }],
    ['a partial result stays a 200', '{ first quick }', 200, { first: null, quick: 'here' }],
  ])('after a deadline error, %s', async (_name, query, status, data) => {
    const reply = await post(await apollo(() => withDeadline(1, never)), query);

    expect(reply.status).toBe(status);
    expect(await reply.json()).toMatchObject({
      data,
      errors: [{ path: ['first'], extensions: { code: 'DEADLINE_EXCEEDED' } }],
    });
  });

  test('any other error is left to Apollo', async () => {
    const reply = await post(await apollo(() => Promise.reject(new Error('no'))), '{ first }');

    expect(reply.status).toBe(200);
    expect(await reply.json()).toMatchObject({
      errors: [{ extensions: { code: 'INTERNAL_SERVER_ERROR' } }],
    });
  });

  test('under overload, a query whose work is shed does not pass for a success', async () => {
    const events = recordEvents();
    const search = bulkhead({ name: 'search', max: 1 });
    const url = await apollo(() => search.run(() => sleep(200).then(() => 'found')));
    const replies: Array<Promise<unknown>> = [];
    const outcomeOf = async (reply: Response) =>
      reply.ok ? ((await reply.json()) as any).data.first : reply.status;

    await until(async () => {
      replies.push(post(url, '{ first }', within(1000)).then(outcomeOf));
      await sleep(30);
      return events.some(({ type, limit }) => type === 'call.refused' && limit === 'queue');
    }, 15_000);

    expect(new Set(await Promise.all(replies))).toEqual(new Set(['found', 504]));
  });
});

describe('a client', () => {
  async function failingOnce() {
    const received: IncomingHttpHeaders[] = [];
    const url = await serve((req, res) => {
      res.writeHead(received.push(req.headers) === 1 ? 503 : 200).end('{}');
    });
    return { url, received };
  }

  test.each([
    ['retries a query', QUERY, 200, 2],
    ['sends a mutation once', MUTATION, 503, 1],
  ])('%s', async (_name, document, status, sends) => {
    const { url, received } = await failingOnce();

    expect((await graphql(url, document)).status).toBe(status);
    expect(received).toHaveLength(sends);
  });

  test.each([
    ['query', QUERY, false],
    ['mutation', MUTATION, true],
  ])('offers a grace only for a write: a %s', async (_name, document, offered) => {
    const { url, received } = await failingOnce();
    const origin = await service(async (_req, res) => {
      res.sendStatus((await graphql(url, document)).status);
    });

    await fetch(origin, { method: 'POST', ...within(5000) });

    expect('x-timeout-grace-ms' in received[0]!).toBe(offered);
  });
});
