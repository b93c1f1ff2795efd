// A service that does, after its 504, everything that would end an unprotected process. It prints
// its origin, and then the name of each deed that has run to its end.

import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { PassThrough, pipeline, Readable, promises as streams } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import axios from 'axios';
import { deadlineInterceptor } from '../../../../axios/src';
import { isDeadlineExceeded } from '../../../src';
import { FRAMEWORKS, setLimit, type Visit } from '../../support/frameworks';

type Deed = (visit: Visit) => unknown;

const closed = (stream: Readable) => new Promise((resolve) => stream.on('close', resolve));

/** An endless source, and a promise that it has been closed. */
function endless() {
  let stop!: () => void;
  const stopped = new Promise<void>((resolve) => (stop = resolve));
  async function* rows() {
    try {
      await sleep(80);
      for (;;) yield 'row';
    } finally {
      stop();
    }
  }
  return { rows: rows(), stopped };
}

const STREAMING: Record<string, Deed> = {
  pipe({ res }) {
    const source = new PassThrough();
    source.pipe(res);
    return closed(source);
  },
  pipeline: ({ res }) =>
    new Promise((resolve) => {
      pipeline(new PassThrough(), res, (error) => isDeadlineExceeded(error) && resolve(null));
    }),
  uncaughtPipeline({ res }) {
    const source = new PassThrough();
    void streams.pipeline(source, new PassThrough(), res);
    return closed(source);
  },
  generator({ res }) {
    const { rows, stopped } = endless();
    void streams.pipeline(rows, res);
    return stopped;
  },
  webStream({ res }) {
    const { rows, stopped } = endless();
    void streams.pipeline(Readable.toWeb(Readable.from(rows, { objectMode: false })) as any, res);
    return stopped;
  },
};

const LATE: Record<string, Deed> = {
  ...STREAMING,
  headers({ res }) {
    res.setHeader('a', '1').appendHeader('a', '2').removeHeader('a');
    res.setHeaders(new Map([['a', '1']]));
    res.writeContinue();
    res.writeEarlyHints({ link: '</a>; rel=preload' });
    res.writeHead(200).flushHeaders();
  },
  write: ({ res }) => new Promise((resolve) => res.write('a', () => res.end('b', resolve as any))),
  async drain({ res }) {
    for (let row = 0; row < 3; row++) {
      if (!res.write('row')) await new Promise((resolve) => res.once('drain', resolve));
    }
  },
  prototype({ res }) {
    const native = http.ServerResponse.prototype;
    native.setHeader.call(res, 'a', '1');
    native.writeHead.call(res, 200);
    native.write.call(res, 'a', 'utf8');
    native.end.call(res, 'b', 'utf8');
  },
  cookies: ({ req, res }) => new (require('cookies'))(req, res).set('a', '1'),
  socket({ req, res }) {
    res.socket!.setNoDelay(true);
    req.socket.remoteAddress!.split('.');
    res.destroy(new Error('late'));
    req.socket.destroy();
  },
  file: ({ res }) =>
    closed(
      createReadStream(__filename).on('open', function (this: Readable) {
        this.pipe(res);
      }),
    ),
  async poll({ res }) {
    while (!res.closed || !res.destroyed) await sleep(5);
  },
  json: ({ res, ctx }) => (ctx ? (ctx.body = {}) : res.status(201).json({})),
  redirect: ({ res, ctx }) => (ctx ?? res).redirect('/there'),
  cookie: ({ res, ctx }) => (ctx ? ctx.cookies.set('a', '1') : res.cookie('a', '1')),
  sendFile: ({ res, ctx }) =>
    ctx
      ? (ctx.body = createReadStream(__filename))
      : new Promise((done) => res.sendFile(__filename, done)),
};

async function listen(listener: http.RequestListener) {
  const server = http.createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

async function main() {
  Error.stackTraceLimit = 0;
  const framework = FRAMEWORKS.find(({ name }) => name === process.argv[2])!;
  const never = () => new Promise(() => {});
  const slow = await listen(framework.app().deadline({ limitMs: 10_000 }).handle(never));
  const client = axios.create({ proxy: false });
  client.interceptors.request.use(deadlineInterceptor());

  const CALLS: Record<string, Deed> = {
    awaited: () => client.get(slow),
    then: ({ res }) => void client.get(slow).then(() => res.end()),
    forgotten: () => void client.get(slow),
    async awaitedLater() {
      const call = client.get(slow);
      await sleep(250);
      await call;
    },
    checked: ({ deadline }) => void sleep(250).then(() => deadline.throwIfExpired()),
    signal: ({ deadline }) => void sleep(10_000, 0, { signal: deadline.signal }),
  };

  const app = framework.app().deadline({ limitMs: 60_000 });
  // With the framework's own logging, as in production.
  if (framework.family === 'express') app.native.set('env', 'production');
  else app.native.removeAllListeners('error');
  const listener = app.handle((visit) => {
    const [, kind, name] = visit.req.url!.split('/');
    const limitMs = Number(visit.req.headers['x-limit-ms']);
    if (limitMs) setLimit(visit, limitMs);
    const run = (deed: Deed) =>
      void Promise.resolve(deed(visit)).then(() => console.log(visit.req.url));
    if (kind === 'late') return void visit.res.on('close', () => setTimeout(run, 30, LATE[name]));
    if (kind === 'early') return run(STREAMING[name]);
    if (kind === 'call') return (console.log(visit.req.url), CALLS[name](visit));
    if (kind === 'throw') {
      void LATE.pipe(visit);
      return void visit.res.on('close', () => setTimeout(() => visit.deadline.throwIfExpired(), 5));
    }
    if (kind === 'unrelated') void Promise.reject(new Error('unrelated'));
    return { late: Object.keys(LATE), early: Object.keys(STREAMING), call: Object.keys(CALLS) };
  });
  console.log(await listen(listener));
}

void main();
