// A hook's refusal keeps the handler out, however and whenever it is sent.

import { once } from 'node:events';
import { Readable } from 'node:stream';
import fastifyStatic from '@fastify/static';
import express from 'express';
import fastify from 'fastify';
import { deadline as listener } from '../../core/src/http';
import { backend, plainPost } from '../../core/test/support/backend';
import { serve, sleep, until } from '../../core/test/support/servers';
import { begin, visit } from '../../core/test/support/visitors';
import { deadline as middleware } from '../../express/src';
import { deadline } from '../src';
import { gate, listen, POST, runOut, sides } from './support';

const HOOKS = ['onRequest', 'preParsing', 'preValidation', 'preHandler'];

const soon = (act) => void setTimeout(act, 5);

/** Ways to reply. Those that are `instant` have ended the response when they return. */
const WAYS: [string, (reply) => unknown, 'instant'?][] = [
  ['send', (reply) => reply.code(401).send('no'), 'instant'],
  ['an object', (reply) => reply.code(401).send({ no: true }), 'instant'],
  ['an error', (reply) => reply.code(401).send(new Error('no'))],
  ['a redirect', (reply) => reply.redirect('/login'), 'instant'],
  ['callNotFound', (reply) => reply.callNotFound()],
  ['a file', (reply) => reply.code(401).sendFile('package.json')],
  ['a missing file', (reply) => reply.sendFile('missing.html')],
  ['a stream', (reply) => reply.code(401).send(Readable.from(['no']))],
  ['a web stream', (reply) => reply.code(401).send(new Blob(['no']).stream())],
  ['a Response', (reply) => reply.send(new Response('no', { status: 401 }))],
  ['a slow onSend', (reply) => ((reply.slow = true), reply.code(401).send('no'))],
  ['a later tick', (reply) => soon(() => reply.code(401).send('no'))],
  ['raw.end', (reply) => reply.raw.writeHead(401).end(), 'instant'],
  ['hijack', (reply) => (reply.hijack(), soon(() => reply.raw.writeHead(401).end())), 'instant'],
  ['send, unless sent', (reply) => reply.sent || reply.code(401).send(), 'instant'],
  [
    'send, unless headers are out',
    (reply) => reply.raw.headersSent || reply.code(401).send(),
    'instant',
  ],
];

type Hook = (before: (reply) => unknown, refuse: (reply) => unknown) => (...args) => unknown;

/** Ways to end a hook, each of which is right on Fastify alone after any way to reply. */
const ENDINGS: Record<string, Hook> = {
  'return reply': (before, refuse) => async (_request, reply) => {
    await before(reply);
    refuse(reply);
    return reply;
  },
  'await reply': (before, refuse) => async (_request, reply) => {
    await before(reply);
    refuse(reply);
    await reply;
  },
  'no done': (before, refuse) => (_request, reply) => {
    void Promise.resolve(before(reply)).then(() => void refuse(reply));
  },
};

/** These are right only after an instant one. */
const INSTANT_ENDINGS: Record<string, Hook> = {
  return: (before, refuse) => async (_request, reply) => {
    await before(reply);
    refuse(reply);
  },
  done:
    (before, refuse) =>
    (_request, reply, ...rest) =>
      void Promise.resolve(before(reply)).then(() => (refuse(reply), rest.at(-1)())),
};

/** Sends a POST through each hook, on a route and on a context, followed by another hook and not. */
async function tryEveryHook(app, endings: Record<string, Hook>, before, refuse) {
  const reached: string[] = [];
  const paths: string[] = [];
  let refusals = 0;
  app.addHook('onSend', (_request, reply, _payload, done) => (reply.slow ? soon(done) : done()));
  app.register(fastifyStatic, { root: `${__dirname}/..`, serve: false });
  const reach = async (request) => void reached.push(request.url);
  for (const name of HOOKS) {
    for (const [ending, make] of Object.entries(endings)) {
      const hook = make(before, (reply) => (refusals++, refuse(reply)));
      const path = `/${name}/${ending.replace(' ', '-')}`;
      paths.push(`${path}/route`, `${path}/context`);
      app.post(`${path}/route`, { [name]: hook }, reach);
      app.register(async (context) => {
        context.addHook(name, hook).addHook(name, reach).post(`${path}/context`, reach);
      });
    }
  }
  const origin = await listen(app);
  const replies = await Promise.all(paths.map((path) => visit(origin + path, POST)));
  await until(() => refusals === paths.length);
  await sleep(30);
  return { reached, statuses: [...new Set(replies.map(({ status }) => status))] };
}

describe.each(sides(401))('%s', (_side, create, status) => {
  const writeUntilLate = (reply) => runOut(reply, { writing: true });

  describe.each(WAYS)('a refusal by %s', (_way, refuse, instant) => {
    const endings = { ...ENDINGS, ...(instant && INSTANT_ENDINGS) };

    test('holds after the time has run out', async () => {
      const { reached, statuses } = await tryEveryHook(create(), endings, writeUntilLate, refuse);
      expect(reached).toEqual([]);
      expect(statuses.map((one) => one === 504)).toEqual([status === 504]);
    });

    test('holds if the time runs out as it is sent', async () => {
      const racing = (reply) => (refuse(reply), writeUntilLate(reply));
      expect((await tryEveryHook(create(), endings, () => {}, racing)).reached).toEqual([]);
    });
  });

  test('a refusal by a throw, or by done(error), holds', async () => {
    const no = () => Object.assign(new Error('no'), { statusCode: 401 });
    const endings: Record<string, Hook> = {
      throw: (before, note) => async (_request, reply) => {
        note(await before(reply));
        throw no();
      },
      done:
        (before, note) =>
        (_request, reply, ...rest) =>
          void (before(reply) as any).then(() => (note(reply), rest.at(-1)(no()))),
    };
    const outcome = await tryEveryHook(create(), endings, writeUntilLate, () => {});
    expect(outcome).toEqual({ reached: [], statuses: [status] });
  });

  test('a refusal holds when the hook waits for the raw response to finish', async () => {
    const refuse = (reply) => soon(() => reply.code(401).send());
    const wait: Hook = (_before, act) => async (_request, reply) => {
      act(reply);
      await Promise.all([once(reply.raw, 'finish'), writeUntilLate(reply)]);
    };
    expect((await tryEveryHook(create(), { wait }, () => {}, refuse)).reached).toEqual([]);
  });

  test('a refusal holds for a not-found handler that a late handler calls', async () => {
    const fallback = jest.fn();
    let ended;
    const preHandler = async (_request, reply) =>
      void (reply.raw.headersSent || reply.code(401).send());
    const app = create().addHook('onResponse', async () => void (ended = true));
    app.setNotFoundHandler({ preHandler }, fallback);
    app.post('/', async (_request, reply) => (await writeUntilLate(reply), reply.callNotFound()));
    expect((await visit(await listen(app), POST)).status).toBe(status);
    await until(() => ended);
    expect(fallback).not.toHaveBeenCalled();
  });

  test('a refusal holds for an outsider who sends the body after the time has run out', async () => {
    const handler = jest.fn();
    const late = gate();
    let ended;
    const app = create().addHook('onResponse', async () => void (ended = true));
    app.addHook('onRequest', async (_request, reply) => void writeUntilLate(reply).then(late.open));
    const preHandler = async (_request, reply) => (soon(() => reply.code(401).send()), reply);
    const headers = {
      'Content-Type': 'application/json',
      'Content-Length': 2,
      'X-Forwarded-For': '203.0.113.7',
    };
    const origin = await listen(app.post('/', { preHandler }, handler));
    const { req, reply } = begin(origin, { method: 'POST', headers });
    req.write('{');
    await late;
    req.end('}');
    expect((await reply).status).toBe(status);
    await until(() => ended, 15_000);
    expect(handler).not.toHaveBeenCalled();
  });
});

test.each([
  ['without timebound', (app) => app, 401],
  ['with timebound', (app) => app.register(deadline, { limitMs: 200 }), 504],
])('%s, a slow auth service keeps the handler out', async (_side, protect, status) => {
  const { url } = await backend();
  const handler = jest.fn();
  let ended;
  async function preHandler(_request, reply) {
    await plainPost(`${url}/introspect?ms=300`);
    soon(() => reply.code(401).send());
    return reply;
  }
  const app = protect(fastify()).addHook('onResponse', async () => void (ended = true));
  const reply = await visit(await listen(app.post('/', { preHandler }, handler)), POST);
  await until(() => ended);
  expect(reply.status).toBe(status);
  expect(handler).not.toHaveBeenCalled();
});

describe.each([
  ['timebound/http', (routing) => listener({ limitMs: 300 }, routing)],
  [
    'an Express app',
    (routing) => express().use(middleware({ limitMs: 300 }), (req, res) => routing(req, res)),
  ],
])('inside %s', (_outer, wrap) => {
  const withPlugin = (app) => app.register(deadline, { limitMs: 5000 });

  test.each([
    ['with', 'the reply', withPlugin, (reply) => reply],
    ['without', 'the reply', (app) => app, (reply) => reply],
    ['with', "'finish'", withPlugin, (reply) => once(reply.raw, 'finish')],
    ['without', "'finish'", (app) => app, (reply) => once(reply.raw, 'finish')],
  ])('%s the plugin, a refusal holds whose hook awaits %s', async (_with, _what, protect, end) => {
    const handler = jest.fn();
    const answered = gate();
    const refused = gate();
    async function preHandler(_request, reply) {
      void answered.then(() => (reply.code(401).send(), refused.open()));
      await end(reply);
    }
    const app = await protect(fastify()).post('/', { preHandler }, handler);
    await app.ready();
    const headers = { ...POST.headers, 'X-Timeout-Ms': 300 };
    expect((await visit(await serve(wrap(app.routing)), { ...POST, headers })).status).toBe(504);
    answered.open();
    await refused.then(() => sleep(10));
    expect(handler).not.toHaveBeenCalled();
  });
});
