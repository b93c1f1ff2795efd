import { soak } from './command';

describe('the soak run', () => {
  it('finds no fault in a chain under every kind of chaos', () => {
    const { status, output } = soak('--requests', '1500', '--pairs', '0');
    expect(output).not.toContain('FAIL');
    expect(output).toContain('ok   every kind of chaos happened');
    expect(status).toBe(0);
  }, 120_000);

  it('fails, and ends its services, when its time is up', () => {
    const { status, output } = soak('--max-seconds', '1', '--pairs', '0');
    expect(output).toContain('FAIL finished in time');
    expect(status).toBe(1);
  });

  it('rejects a bad option', () => {
    const { status, output } = soak('--seed', 'x');
    expect(output).toContain('--seed must be a whole number');
    expect(status).toBe(2);
  });
});
