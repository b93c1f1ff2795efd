// A `catch` that our error has tripped is kept from ending the process. No other fault is.

import { runProgram } from '../support/child';

const run = (fault: string) => runProgram(require.resolve('./programs/faulty'), [fault]);

test.each([
  "reads the response of a step's timeout",
  'sends the status that it has not found',
  'does not await a step that has a signal',
])('a process survives a handler that %s', async (fault) => {
  const program = run(fault);
  expect(await program.exitCode).toBe(0);
  expect(program.stderr).toContain('nobody caught');
});

test.each([
  ['rejects with an error of its own', 'Error: ours'],
  ['throws from a callback', "reading 'name'"],
  ['has a bug after its reply', "reading 'name'"],
  ['has a bug after a 504 that failed none of its work', "reading 'name'"],
])('a process is ended by a handler that %s', async (fault, message) => {
  const program = run(fault);
  expect(await program.exitCode).toBe(1);
  expect(program.stderr).toContain(message);
  expect(program.stderr).not.toContain('nobody caught');
});
