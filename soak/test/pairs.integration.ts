import { soak } from './command';

const pairs = (...flags: string[]) => soak('--requests', '0', '--pairs', '1000', ...flags);

test('the soak run finds no torn pair in a service on plain mysql2 that is shut down under load', () => {
  const { status, output } = pairs();
  expect(output).not.toContain('FAIL');
  expect(output).toContain('ok   no pair of writes torn by a deadline');
  expect(output).toContain('ok   no pair of writes torn by a shutdown');
  expect(status).toBe(0);
}, 120_000);

test('it finds pairs torn in both ways once no write is assumed', () => {
  const { status, output } = pairs('--no-assumed-writes');
  expect(output).toContain('FAIL no pair of writes torn by a deadline');
  expect(output).toContain('FAIL no pair of writes torn by a shutdown');
  expect(status).toBe(1);
}, 120_000);
