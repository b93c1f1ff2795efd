import { currentDeadline } from '../../src';
import { deadline } from '../../src/http';
import { client } from '../support/backend';
import { runProgram } from '../support/child';
import { LONG_MS, runOut } from '../support/frameworks';
import { serve, until } from '../support/servers';
import { visit } from '../support/visitors';
import { callee } from './callee';

test("a plain listener's deadline error becomes the 504, and no rejection", async () => {
  const { hanging } = await callee();
  const listener = deadline({ limitMs: LONG_MS }, (req, res) => client.get(hanging({ req, res })));
  const { status, headers } = await visit(await serve(listener));
  expect([status, headers.connection]).toEqual([504, 'keep-alive']);
});

test('a plain listener is governed until its late reply, which is harmless', async () => {
  const seen: unknown[] = [];
  const listener = deadline({ limitMs: LONG_MS }, async (req, res) => {
    await runOut({ req, res });
    seen.push(currentDeadline()?.expired);
    res.writeHead(200).end('late');
    seen.push(currentDeadline());
  });
  expect((await visit(await serve(listener))).status).toBe(504);
  await until(() => seen.length === 2);
  expect(seen).toEqual([true, undefined]);
});

test('any other error of a plain listener is left to Node', async () => {
  const program = runProgram(require.resolve('./programs/throwing'));
  expect(await program.exitCode).toBe(1);
  expect(program.stderr).toContain('SyntaxError');
});

test('a plain listener must be a function', () => {
  expect(() => deadline({ limitMs: 1 }, undefined as any)).toThrow('listener must be a function');
});
