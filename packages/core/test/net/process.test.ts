import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import net from 'node:net';
import path from 'node:path';
import { promisify } from 'node:util';
import { afterTest, failureOf } from '../support/servers';
import { expectNear } from './clients';
import { agentsWith, bodyOf, request } from './peers';

const argsFor = (program: string) => [
  '--expose-gc',
  '--require=tsx/cjs',
  path.join(__dirname, 'programs', program),
];

async function outputOf(program: string) {
  const options = { timeout: 18_000 };
  return (await promisify(execFile)(process.execPath, argsFor(program), options)).stdout;
}

it('lets the process end after close(), despite pooled, busy and silent connections', async () => {
  expect(await outputOf('exit.ts')).toBe('closed\n');
});

it('keeps no finished deadline in memory through a pooled connection', async () => {
  const results: any[] = JSON.parse(await outputOf('retention.ts'));
  expect(results).not.toHaveLength(0);
  expect(results).toEqual(results.map(({ client }) => ({ client, pooled: 1, retained: 0 })));
});

// Linux leaves such a connect unanswered; other systems may refuse it.
(process.platform === 'linux' ? it : it.skip)(
  'gives up on connecting to a listener whose backlog is full',
  async () => {
    const listener = spawn(process.execPath, argsFor('full-backlog.ts'));
    afterTest(() => listener.kill());
    const port = Number(await once(listener.stdout, 'data'));
    for (let queued = 0; queued < 2; queued++) {
      const socket = net.connect(port, '127.0.0.1');
      afterTest(() => socket.destroy());
      await once(socket, 'connect');
    }
    const agents = await agentsWith({ connectMs: 200, tlsMs: 50 });
    const startedAt = performance.now();
    const error = await failureOf(bodyOf(request(`https://127.0.0.1:${port}`, agents).end()));
    expectNear(performance.now() - startedAt, 200);
    expect(error).toMatchObject({ code: 'ETIMEDOUT', phase: 'connect' });
  },
);
