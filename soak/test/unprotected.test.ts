import { soak } from './command';

test('the soak run finds torn writes and failed bystanders without their protection', () => {
  const { status, output } = soak(
    '--requests',
    '800',
    '--pairs',
    '0',
    '--no-grace',
    '--cancel-on-disconnect',
  );
  expect(output).toContain('FAIL no write under way torn');
  expect(output).toContain('FAIL no shared work failed by another request');
  expect(status).toBe(1);
}, 120_000);
