import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { runExample } from './support/run';

const DEMO = 'demo/main.ts';
const NO_COLOUR = { FORCE_COLOR: '0' };

// Every process of the demo inherits its output, so `close` comes only when the last has ended.
const lastProcessEnded = ({ child }: ReturnType<typeof runExample>) => once(child, 'close');

test('stages every scene, within 80 columns, and timebound ends the chain sooner', async () => {
  const demo = runExample(DEMO, NO_COLOUR);

  const [code] = await lastProcessEnded(demo);

  expect({ code, output: demo.output }).toMatchObject({ code: 0 });
  const lines = demo.output.split('\n');
  expect(lines.filter((line) => line.length > 80 || line.includes('\x1b'))).toEqual([]);
  for (const hop of ['user', 'gateway', 'orders', 'pricing', 'inventory']) {
    expect(lines.filter((line) => line.startsWith(`  ${hop}  `))).toHaveLength(4);
  }

  const figure = (label: string) => {
    const row = lines.find((line) => line.includes(label))!.slice(46);
    const [plain, timebound] = row.replaceAll(',', '').match(/\d+/g)!.map(Number);
    return { plain, timebound };
  };
  expect(demo.output).toMatch(/\d+ ms {2}orders\n/);
  for (const label of ['Slow hop', 'from one user', 'on it from 30 more']) {
    expect(figure(label).timebound).toBeLessThan(figure(label).plain);
  }
  expect(figure('from one user').timebound).toBe(3);
  // Who answers more under overload depends on the CPU that the machine can spare. The bench shows it.
  for (const label of ['Unseen pool:', 'Slow database:', 'Busy loop:']) {
    expect(figure(label)).toEqual({ plain: expect.any(Number), timebound: expect.any(Number) });
  }
}, 120_000);

test('leaves no process behind, even when it is killed while its services start', async () => {
  const demo = runExample(DEMO, NO_COLOUR);
  await demo.printed(/Starting 8 services/, 40_000);
  await sleep(200);

  demo.child.kill('SIGKILL');

  expect(await lastProcessEnded(demo)).toEqual([null, 'SIGKILL']);
  expect(demo.output).not.toContain('Error');
}, 60_000);
