import { deadline } from '../../core/src/http';
import { serve } from '../../core/test/support/servers';
import { usePostgres } from './support/postgres';

const database = usePostgres();

// The pool can do 50 queries within the limit. The last of 35 waits for more than half of it.
test.each([
  ['a burst that fits', 35, 1],
  ['a request with as many queries', 1, 35],
])('after a burst that was too much for a pool, %s is served', async (_, requests, queries) => {
  const pool = database.pool({ max: 5 });
  const times = <T>(length: number, fn: () => Promise<T>) =>
    Promise.all(Array.from({ length }, fn));
  const origin = await serve(
    deadline({ limitMs: 3000 }, async (req, res) => {
      await times(Number(req.url!.slice(1)), () => pool.query('SELECT pg_sleep(0.3)'));
      res.end();
    }),
  );
  const burst = (size: number, each: number) =>
    times(size, async () => (await fetch(`${origin}/${each}`)).status);

  const lost = (await burst(80, 1)).filter((status) => status === 504);
  expect(lost.length).toBeGreaterThan(20);
  expect(await burst(requests, queries)).toEqual(Array(requests).fill(200));
});
