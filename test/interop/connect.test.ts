import { create, createFileRegistry } from '@bufbuild/protobuf';
import { file_google_protobuf_wrappers, FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt';
import { Code, createClient, type HandlerContext } from '@connectrpc/connect';
import { connectNodeAdapter, createConnectTransport } from '@connectrpc/connect-node';
import axios from 'axios';
import express from 'express';
import { currentDeadline, withDeadline } from 'timebound';
import { deadlineInterceptor } from 'timebound/axios';
import { deadline } from 'timebound/express';
import { deadlineFetch } from 'timebound/fetch';
import { failureOf, never, serve } from '../../packages/core/test/support/servers';
import { connectDeadline } from './recipes/connect-reply';
import { expectAtMost } from './support/service';

const header = 'connect-timeout-ms';
const NUMBER = '.google.protobuf.DoubleValue';
const file = create(FileDescriptorProtoSchema, {
  name: 'clock.proto',
  syntax: 'proto3',
  package: 'test',
  dependency: ['google/protobuf/wrappers.proto'],
  service: [{ name: 'Clock', method: [{ name: 'Ask', inputType: NUMBER, outputType: NUMBER }] }],
});
const Clock: any = createFileRegistry(file, () => file_google_protobuf_wrappers).getService(
  'test.Clock',
);

/** A real Connect server on Express, behind `middleware`, and a real client for it. */
async function connect(ask: (context: HandlerContext) => unknown, ...middleware: any[]) {
  const routes = (router: any) =>
    router.service(Clock, {
      ask: async (_: unknown, context: HandlerContext) => ({ value: await ask(context) }),
    });
  const baseUrl = await serve(express().use(...middleware, connectNodeAdapter({ routes })));
  const client: any = createClient(Clock, createConnectTransport({ baseUrl, httpVersion: '1.1' }));
  return { client, url: `${baseUrl}/test.Clock/Ask` };
}

test("a real client's timeout becomes the deadline of a Connect handler", async () => {
  const remainingMs = () => currentDeadline()!.remainingMs();
  const { client } = await connect(remainingMs, deadline({ limitMs: 8000, header }));

  expectAtMost((await client.ask({}, { timeoutMs: 5000 })).value, 5000);
  expectAtMost((await client.ask({})).value, 8000);
});

test.each([
  ['the default 504 as unavailable', deadline({ limitMs: 50, header }), Code.Unavailable],
  ["the recipe's as deadline_exceeded", connectDeadline, Code.DeadlineExceeded],
])('a real client reads %s', async (_name, middleware, code) => {
  const { client } = await connect(never, middleware);

  expect((await failureOf(client.ask({}))).code).toBe(code);
});

const JSON_TYPE = { 'Content-Type': 'application/json' };
const POST = {
  async axios(url: string) {
    const client = axios.create();
    client.interceptors.request.use(deadlineInterceptor({ header }));
    return (await client.post(url, '0', { headers: JSON_TYPE })).data;
  },
  fetch: async (url: string) =>
    (
      await deadlineFetch({ header })(url, { method: 'POST', headers: JSON_TYPE, body: '0' })
    ).json(),
};

describe.each(Object.entries(POST))('through %s, a real server', (_name, post) => {
  test('gets the time left less the margin', async () => {
    const { url } = await connect((context) => context.timeoutMs());

    expectAtMost(await withDeadline(5000, () => post(url)), 4950);
  });

  test('accepts a deadline too long for its ten digits', async () => {
    const { url } = await connect((context) => context.timeoutMs());

    expectAtMost(await withDeadline(1e12, () => post(url)), 2 ** 31 - 1);
  });
});
