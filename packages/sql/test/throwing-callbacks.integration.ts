import { execFile } from 'node:child_process';
import { useMariadb } from '../../mysql2/test/support/mariadb';
import { usePostgres } from '../../pg/test/support/postgres';

const postgres = usePostgres();
const mariadb = useMariadb();

const SCENARIOS = [
  'rethrow',
  'readResult',
  'wrapMessage',
  'wait',
  'refused',
  'skippedRelease',
  'skippedReleaseAfterStep',
  'afterRollback',
  'resultAfterRollback',
  'resultAfterFallback',
];

function runScenarios(driver: string, config: object, args: string[]) {
  const program = require.resolve('./programs/throwing-callbacks.cjs');
  return new Promise<{ exitCode: unknown; stdout: string; stderr: string }>((resolve) => {
    execFile(
      process.execPath,
      [program, driver, JSON.stringify(config), ...args],
      { timeout: 45_000 },
      (error, stdout, stderr) => resolve({ exitCode: error ? error.code : 0, stdout, stderr }),
    );
  });
}

describe.each([
  ['pg', postgres],
  ['pg8.8', postgres],
  ['mysql2', mariadb],
  ['mysql2-oldest', mariadb],
])('on %s', (driver, { config }) => {
  test('a callback that throws on a deadline error is reported, and leaks no connection', async () => {
    const { exitCode, stdout, stderr } = await runScenarios(driver, config, SCENARIOS);
    expect({ exitCode, stderr }).toMatchObject({ exitCode: 0 });
    expect(JSON.parse(stdout)).toEqual(Object.fromEntries(SCENARIOS.map((name) => [name, 504])));
  });
});

// mysql2 itself catches what a callback throws on a database error.
describe.each([
  ['pg', 'databaseError', /relation "missing" does not exist/, postgres],
  ['pg', 'result', /SyntaxError/, postgres],
  ['mysql2', 'result', /SyntaxError/, mariadb],
])('on %s, a callback that throws on a %s', (driver, scenario, message, { config }) => {
  test.each([
    ['without timebound', ['--without-timebound']],
    ['with timebound', []],
  ])('ends the process %s', async (_name, flags) => {
    expect(await runScenarios(driver, config, [...flags, scenario])).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(message),
    });
  });
});
