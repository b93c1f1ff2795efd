// Serves a failing route under a real tracer that reports to a loopback stub, and prints what it saw.
// It is plain JavaScript, since tracers hook `require`.

const { once } = require('node:events');
const http = require('node:http');
const { createRequire } = require('node:module');
const { setTimeout: sleep } = require('node:timers/promises');

const [tracer, folder] = process.argv.slice(2);
const seen = [];

const TRACERS = {
  'dd-trace'(url) {
    const request = (span) => {
      const tags = span.context().getTags();
      seen.push([tags['http.route'], tags.error?.name]);
    };
    require('dd-trace').init({ url }).use('express', { hooks: { request } });
  },
  sentry(url) {
    require('@sentry/node').init({
      dsn: `${url.replace('//', '//key@')}/1`,
      tracesSampleRate: 1,
      beforeSendSpan(span) {
        const isHandler = span.attributes['express.type'] === 'request_handler';
        if (isHandler) seen.push([span.attributes['sentry.segment.name'], span.name]);
        return span;
      },
    });
  },
};

async function listen(listener) {
  const server = http.createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return `http://127.0.0.1:${server.address().port}`;
}

async function main() {
  TRACERS[tracer](await listen((req, res) => req.resume().on('end', () => res.end('{}'))));
  const app = createRequire(`${folder}/`)('express')().set('env', 'test');
  app.use(require('../../../../dist/express/src').deadline({ limitMs: 5000 }));
  app.get('/orders/:id', () => JSON.parse('{'));
  const origin = await listen(app);
  // The first request installs our guard, and the second meets it in every layer.
  for (let i = 0; i < 2; i++) await (await fetch(`${origin}/orders/7`)).text();
  for (let i = 0; i < 100 && seen.length < 2; i++) await sleep(20);
  console.log(JSON.stringify(seen));
  process.exit();
}

void main();
