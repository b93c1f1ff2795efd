// A service process. It listens on loopback, tells its parent where, and obeys its commands.

import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Command, Side } from '../protocol.ts';
import { type AppName, APPS } from './apps.ts';
import { Hop } from './hop.ts';
import { loadStack } from './stack.ts';

// The system closes the channel however the parent ends, even by SIGKILL.
process.on('disconnect', () => process.exit());
if (!process.connected) process.exit();

/** A send fails only when the parent has gone, which the lines above deal with. */
function tell(message: unknown): void {
  process.send?.(message, () => {});
}

const [side, app] = process.argv.slice(2) as [Side, AppName];

void loadStack(side).then((stack) => {
  const hop = new Hop(stack);
  process.on('message', (command: Command) => void hop.obey(command).then(tell));
  const server = createServer(APPS[app](stack, hop)).listen(0, '127.0.0.1', () => {
    tell(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  });
});
