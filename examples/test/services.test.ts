import { freePort } from '../../packages/core/test/support/programs';
import { until } from '../../packages/core/test/support/servers';
import { startExample } from './support/run';

/** On a busy machine, a process can spend a route's whole limit on loading its HTTP client. */
async function startWarm(file: string, env?: NodeJS.ProcessEnv) {
  const example = await startExample(file, env);
  const page = () => fetch(`${example.origin}/products/tea`).then((reply) => reply.text());
  await until(async () => (await page()).includes('teapot'), 15_000);
  return example;
}

describe.each(['express.ts', 'koa.ts', 'fastify.ts'])('%s', (file) => {
  test("serves on PORT, and ignores a stranger's deadline", async () => {
    const port = await freePort();
    const { origin } = await startWarm(file, { PORT: `${port}` });
    expect(origin).toBe(`http://127.0.0.1:${port}`);

    const page = await fetch(`${origin}/products/tea`, { headers: { 'X-Timeout-Ms': '0' } });
    expect(await page.json()).toEqual({ product: 'tea', related: ['teapot'] });
    expect((await fetch(`${origin}/products/tea/orders`, { method: 'POST' })).status).toBe(201);
  });

  test('falls back when a call runs out of time', async () => {
    const { origin } = await startWarm(file);

    const page = await fetch(`${origin}/products/slow`);

    expect(await page.json()).toEqual({ product: 'slow', related: [] });
  });

  test('finishes a write after the 504, once, and goes on serving', async () => {
    const example = await startWarm(file);

    const order = await fetch(`${example.origin}/products/slow/orders`, { method: 'POST' });

    expect(order.status).toBe(504);
    await example.printed(/POST \/records/);
    // These outlast the handler's late reply.
    for (let i = 0; i < 5; i++)
      expect((await fetch(`${example.origin}/products/tea`)).ok).toBe(true);
    expect(example.output.match(/POST \/\w+/g)).toEqual(['POST /charges', 'POST /records']);
  });

  test('outlives a user who hangs up during a call', async () => {
    const example = await startWarm(file);
    const user = new AbortController();
    fetch(`${example.origin}/products/slow`, { signal: user.signal }).catch(() => {});
    await example.printed(/GET \/related\?product=slow/);

    user.abort();

    // This call is given up after the one that nobody waits for.
    await fetch(`${example.origin}/products/slow`);
    expect((await fetch(`${example.origin}/products/tea`)).status).toBe(200);
  });
});
