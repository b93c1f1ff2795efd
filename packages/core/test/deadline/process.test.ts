import { runProgram } from '../support/child';

test.each([
  ['none', [], 1, []],
  ['none', ['--unhandled-rejections=strict'], 1, []],
  ['unhandledRejection', [], 7, ['handled unrelated']],
  ['uncaughtException', [], 7, ['handled unrelated']],
  ['uncaughtExceptionMonitor', [], 7, ['handled unrelated']],
  ['signal-exit 3', [], 1, ['exit hook']],
  ['signal-exit 4', [], 1, ['exit hook']],
])('beside %s %j, only an unrelated error ends the process', async (company, flags, code, last) => {
  const program = runProgram(require.resolve('./programs/shielded'), [company], flags);
  expect(await program.exitCode).toBe(code);
  const reported = ['rejection.unhandled', 'rejection.unhandled'];
  expect(program.stdout.trim().split('\n')).toEqual([...reported, ...last]);
  expect(program.stderr.match(/Warning: .*/g)).toEqual([expect.stringContaining('nobody caught')]);
  expect(program.stderr.includes('Error: unrelated')).toBe(code === 1);
});

test('a throw is left to Node, even of an error that is shielded', async () => {
  const program = runProgram(require.resolve('./programs/shielded'), ['throw']);
  expect([await program.exitCode, program.stdout]).toEqual([1, '']);
  expect(program.stderr).toContain('DeadlineExceededError');
});

test("a job lives for its pending deadline alone, and that one's timeout is not shielded", async () => {
  const program = runProgram(require.resolve('./programs/job'), [], ['--expose-gc']);
  expect(await program.exitCode).toBe(1);
  expect(program.stdout).toBe('first round freed\n');
  expect(program.stderr).toContain("withDeadline's limit of 100 ms");
});

test("what an attempt did not await is shielded, whatever error cancels a request's retry()", async () => {
  const program = runProgram(require.resolve('./programs/cancelled'));
  expect([await program.exitCode, program.stdout]).toEqual([0, 'fallback']);
  expect(program.stderr).toContain('nobody caught');
});

describe('a step with a signal', () => {
  const run = (script: string) => runProgram(require.resolve('./programs/signalled'), [script]);

  test.each([
    ['times out', 'limit of 20 ms'],
    ['has no time', 'limit of 0 ms'],
    ['is aborted', 'shutting down'],
    ['aborts itself', 'giving up'],
    ['passes on the timeout of a step', 'limit of 20 ms'],
    ['passes on the timeout of a call', 'limit of 80 ms'],
    ['wraps such a timeout', 'wrapped'],
    ['cleans up first', 'limit of 20 ms'],
    ['is inside one with none', 'limit of 20 ms'],
  ])('ends a script if it %s', async (script, message) => {
    const program = run(script);
    expect(await program.exitCode).toBe(1);
    expect(program.stderr).toContain(message);
    expect(program.stderr).not.toContain('nobody caught');
  });

  test.each([
    'runs out of time',
    'is left by its caller',
    'fails by a call that it also forked',
    'fails by a call whose fork cleans up first',
    'forks a call in a step within it',
    'has a signalled step within it',
  ])('that is handled spares a server its unawaited work if it %s', async (script) => {
    const program = run(script);
    expect(await program.exitCode).toBe(0);
    expect(program.stderr).toContain('nobody caught');
  });
});
