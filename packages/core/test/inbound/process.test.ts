import { runProgram } from '../support/child';
import { FRAMEWORKS } from '../support/frameworks';
import { sleep, until } from '../support/servers';
import { begin, visit } from '../support/visitors';

describe.each(FRAMEWORKS)('a careless service on $name', ({ name }) => {
  async function start() {
    const program = runProgram(require.resolve('./programs/careless'), [name]);
    const origin = await program.firstLine();
    const deeds = JSON.parse((await visit(origin)).text);
    const paths = (kind: string): string[] => deeds[kind].map((deed) => `/${kind}/${deed}`);
    const statusOf = async (path: string, ms: number) =>
      (await visit(origin + path, { headers: { 'X-Limit-Ms': ms } })).status;
    const printed = (path: string) => program.stdout.includes(`${path}\n`);
    /** All but the one warning of a rejection that was absorbed. */
    const logged = () => program.stderr.replace(/^.*nobody caught.*\n.*\n.*trace-warnings.*\n/, '');
    return { program, origin, paths, statusOf, printed, logged };
  }

  test('survives all that it does to a response after the 504, and leaks no stream', async () => {
    const { paths, statusOf, printed, logged } = await start();
    const all = [...paths('late'), ...paths('early')];
    for (const path of all) expect([path, await statusOf(path, 1)]).toEqual([path, 504]);
    await until(() => logged() || all.every(printed)).catch(() => {});
    expect(logged()).toBe('');
    expect(all.filter((path) => !printed(path))).toEqual([]);
    expect(await statusOf('/', 0)).toBe(200);
  });

  test('is ended by a throw from a callback, even after a late pipe', async () => {
    const { program, statusOf } = await start();
    expect(await statusOf('/throw', 1)).toBe(504);
    expect(await program.exitCode).toBe(1);
    expect(program.stderr).toContain('Deadline exceeded');
  });

  test('survives, with one warning, any rejection that a caller causes, and no other', async () => {
    const { program, origin, paths, statusOf, printed, logged } = await start();
    for (const path of paths('call')) {
      const { req } = begin(origin + path);
      await until(() => printed(path));
      req.destroy();
    }
    for (const ms of [20, 150]) {
      const statuses = await Promise.all(paths('call').map((path) => statusOf(path, ms)));
      expect(new Set(statuses)).toEqual(new Set([504]));
    }
    await sleep(400);
    expect(await statusOf('/', 0)).toBe(200);
    expect(logged()).toBe('');

    begin(`${origin}/unrelated`);
    expect(await program.exitCode).toBe(1);
    expect(program.stderr).toContain('Error: unrelated');
  });
});

test('a request that has ended, in any way, holds neither its req and res nor the process', async () => {
  const program = runProgram(require.resolve('./programs/retention'), [], ['--expose-gc']);
  expect(JSON.parse(await program.firstLine())).toEqual({ served: 16, held: [] });
  expect(await program.exitCode).toBe(0);
});

test.each(['throw', 'strict'])(
  'a catch that trips over our error ends no process under --unhandled-rejections=%s, but a bug does',
  async (mode) => {
    const flags = [`--unhandled-rejections=${mode}`];
    const program = runProgram(require.resolve('./programs/tripped'), [], flags);
    const origin = await program.firstLine();
    expect((await visit(`${origin}/call`)).status).toBe(504);
    await until(() => program.stdout.includes('TypeError'));
    expect((await visit(`${origin}/indirect`)).status).toBe(504);
    await until(() => program.stdout.match(/TypeError/g)!.length === 2);
    expect((await visit(`${origin}/none`)).status).toBe(404);

    begin(`${origin}/bug`);
    expect(await program.exitCode).toBe(1);
    expect(program.stderr).toContain("reading 'name'");
  },
);
