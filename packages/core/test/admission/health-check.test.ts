import { passesAsHealthCheck } from '../../src/admission/health-check';

beforeAll(() => jest.useFakeTimers());
beforeEach(() => jest.advanceTimersByTime(10_000));

test.each([
  ['GET', '/health', true],
  ['HEAD', '/healthz/', true],
  ['GET', '/Health-Check', true],
  ['GET', '/health/ready', true],
  ['GET', '/status', true],
  ['GET', '/up?from=balancer', true],
  ['POST', '/health', false],
  ['GET', '/orders/ready', false],
  ['GET', '/status/7', false],
  ['GET', '/healthcare', false],
])('%s %s is a health check: %s', (method, url, passes) => {
  expect(passesAsHealthCheck({ method, url })).toBe(passes);
});

test('no more than 20 a second pass as health checks', () => {
  const ping = { method: 'GET', url: '/ping' };
  const passed = Array.from({ length: 100 }, () => passesAsHealthCheck(ping));
  expect(passed.filter(Boolean)).toHaveLength(20);
  jest.advanceTimersByTime(1100);
  expect(passesAsHealthCheck(ping)).toBe(true);
});
