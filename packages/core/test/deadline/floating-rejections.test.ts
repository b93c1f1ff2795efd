// In a request whose work has failed, a TypeError is suppressed only if our error has caused it.

import { runProgram } from '../support/child';
import { SERVER_NAMES } from '../support/late-post';
import type { CaseName, RejectionPlan } from './programs/floating-rejections';

const UNRELATED: CaseName[] = [
  'unrelated: started after the catch',
  'unrelated: rejected in the catch block',
  'unrelated: started after the catch, and rejected later',
  'unrelated: started before the step',
];

const RELATED: CaseName[] = [
  'related: a step',
  'related: a step with no time',
  'related: axios',
  'related: fetch',
  'related: the last of many queued jobs',
  'related: a handler that awaits first',
  'related: an error that is wrapped after a clean-up',
  'related: a handler that is attached after the failure',
  'related: a catch block that awaits after the failure',
];

function runCases(overrides: Partial<RejectionPlan>, mode = 'throw') {
  const plan = { serverNames: SERVER_NAMES, timebound: true, hasListener: true, ...overrides };
  const file = require.resolve('./programs/floating-rejections');
  return runProgram(file, [JSON.stringify(plan)], [`--unhandled-rejections=${mode}`]);
}

function createResults(caseNames: CaseName[], destination: string) {
  return Object.fromEntries(caseNames.map((name) => [name, SERVER_NAMES.map(() => destination)]));
}

test.each([true, false])(
  'an unrelated TypeError reaches the unhandledRejection listener (timebound: %s)',
  async (timebound) => {
    const program = runCases({ caseNames: UNRELATED, timebound });
    expect(JSON.parse(await program.firstLine())).toEqual(createResults(UNRELATED, 'listener'));
  },
);

describe.each(['throw', 'strict'])('under --unhandled-rejections=%s', (mode) => {
  test('an unrelated TypeError ends a process that has no listener', async () => {
    const program = runCases({ caseNames: UNRELATED.slice(0, 1), hasListener: false }, mode);
    expect(await program.exitCode).toBe(1);
    expect(program.stderr).toContain("reading 'status'");
  });

  test('the TypeError of a handler that got our error reaches only the event', async () => {
    const program = runCases({ caseNames: RELATED }, mode);
    expect(JSON.parse(await program.firstLine())).toEqual(createResults(RELATED, 'event'));
    expect(await program.exitCode).toBe(0);
  });
});
