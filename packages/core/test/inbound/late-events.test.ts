import { plainPost } from '../support/backend';
import { LONG_MS, runOut, SERVERS, type Visit } from '../support/frameworks';
import { never, serve, sleep, until } from '../support/servers';
import { begin, visit } from '../support/visitors';
import { callee } from './callee';

describe.each(SERVERS)('the clean-up of a handler that gets a 504, on $name', ({ listener }) => {
  const start = (handler: (visit: Visit) => unknown) =>
    serve(listener({ limitMs: LONG_MS }, handler));

  test.each(['GET', 'POST'])("runs once on the 'close' of a %s", async (method) => {
    const heard: string[] = [];
    const origin = await start(async ({ req, res }) => {
      req.on('close', () => heard.push('close'));
      await until(() => req.complete);
      await runOut({ req, res });
      await until(() => heard.length);
      heard.push((await req.toArray()).join(''));
      res.end();
      await sleep(5);
      heard.push('done');
    });
    const body = method === 'POST' ? 'unread' : '';
    const { req, reply } = begin(origin, method === 'POST' ? { method } : {});
    req.end(body || undefined);
    expect((await reply).status).toBe(504);
    await until(() => heard.includes('done'));
    expect(heard).toEqual(['close', body, 'done']);
  });

  test('runs though it is only set up after the 504', async () => {
    const heard: string[] = [];
    const origin = await start(async ({ req, res }) => {
      res.on('close', () => heard.push('early'));
      await runOut({ req, res });
      await sleep(5);
      req.on('close', () => heard.push('req'));
      res.on('close', () => heard.push('res'));
      return never();
    });
    await visit(origin);
    await until(() => heard.length >= 3);
    expect(heard).toEqual(['early', 'req', 'res']);
  });

  test('waits for the end of a write that is seen through', async () => {
    const heard: string[] = [];
    const { outlasting } = await callee();
    const origin = await start(async ({ req, res }) => {
      req.on('end', () => heard.push('end')).on('close', () => heard.push('close'));
      await plainPost(outlasting({ req, res }));
      heard.push('charged');
      res.end();
    });
    expect((await visit(origin, { method: 'POST' })).status).toBe(504);
    await until(() => heard.length === 3);
    expect(heard).toEqual(['charged', 'end', 'close']);
  });
});
