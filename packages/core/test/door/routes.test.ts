import { Routes, ServedUrls } from '../../src/door/routes';
import { word } from './simulation';

const LESSON = { method: 'GET', limitMs: 1000, callerMs: Infinity, answerMs: undefined };

function teach(routes: Routes, path: string, pattern?: string, times = 1) {
  for (let i = 0; i < times; i++) routes.learn({ ...LESSON, path, pattern });
}

const keyOf = (routes: Routes, path: string) => routes.find('GET', path).laneOf(Infinity).route;

test("a router's pattern tells names from parameters at first sight", () => {
  const routes = new Routes();
  teach(routes, '/v1/users/ann', '/v1/users/:name', 5);
  expect(keyOf(routes, '/V1/Users/ann')).toBe('GET /v1/users/*');
});

test('with no router, a segment is a name once it has come three times, unless it is an id', () => {
  const routes = new Routes();
  teach(routes, '/orders/7', undefined, 2);
  expect(keyOf(routes, '/orders/7')).toBe('GET /*/*');
  teach(routes, '/orders/7');
  expect(keyOf(routes, '/orders/7')).toBe('GET /orders/*');
});

test('what was common in the latest healthy requests is a name from the first loss on', () => {
  const routes = new Routes();
  const served = new ServedUrls();
  for (let n = 0; n < 100_000; n++) served.add(n % 40 ? `/${word(n)}` : `/about?from=${n}`);
  const urls = served.take();
  routes.learnCommonNames(urls);
  expect(urls).toHaveLength(256);
  expect([keyOf(routes, '/about'), keyOf(routes, urls[1]!)]).toEqual(['GET /about', 'GET /*']);
});

test("a request that ends before its route's deadline() does not shorten the route's limit", () => {
  const routes = new Routes();
  for (const limitMs of [30_000, 1000]) {
    routes.learn({ ...LESSON, path: '/export', pattern: '/export', limitMs });
  }
  expect(routes.find('GET', '/export').limitMs).toBe(30_000);
});

test('one export that is taken for a slug does not lend its limit to the slugs after it', () => {
  const routes = new Routes();
  routes.learn({ ...LESSON, path: '/export', pattern: undefined, limitMs: 30_000 });
  teach(routes, '/abc');
  expect(routes.find('GET', '/def').limitMs).toBe(1000);
});

test('100,000 distinct paths leave bounded tables, and a busy route what it has learned', () => {
  const routes = new Routes();
  teach(routes, '/orders', '/orders');
  const busy = routes.find('GET', '/orders');
  for (let n = 0; n < 100_000; n++) {
    // Each is seen often enough to be a name, and so a route.
    teach(routes, `/${word(n)}`, undefined, 3);
    if (n % 100 === 0) routes.find('GET', '/orders');
  }
  expect(routes.find('GET', '/orders')).toBe(busy);
  const sizes = Object.values(routes).map((table) => table.entries().length);
  expect(sizes).toHaveLength(3);
  expect(Math.max(...sizes)).toBeLessThanOrEqual(1000);
});

test('only the start of a long path is kept', () => {
  const routes = new Routes();
  const path = `/${'a'.repeat(8000)}`;
  teach(routes, path, undefined, 3);
  expect(keyOf(routes, path)).toHaveLength('GET '.length + 200);
});
