import { accessSync, constants, existsSync, readdirSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import path from 'node:path';

const DEBIAN_POSTGRESQL = '/usr/lib/postgresql';

/** `PATH`, then where Debian puts servers that it keeps off a user's `PATH`, newest first. */
function folders() {
  const versions = existsSync(DEBIAN_POSTGRESQL) ? readdirSync(DEBIAN_POSTGRESQL) : [];
  return [
    ...(process.env.PATH ?? '').split(path.delimiter).filter(Boolean),
    ...versions
      .sort((a, b) => Number(b) - Number(a))
      .map((version) => path.join(DEBIAN_POSTGRESQL, version, 'bin')),
    '/usr/sbin',
  ];
}

function isExecutable(file: string) {
  try {
    accessSync(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** The path of the program `name`. If it is missing, the error says to install `packageName`. */
export function findProgram(name: string, packageName = name) {
  const found = folders()
    .map((folder) => path.join(folder, name))
    .find(isExecutable);
  if (found) return found;
  throw new Error(
    `The integration tests need "${name}", which is not on PATH. Install it with ` +
      `"apt-get install ${packageName}" (Debian, Ubuntu) or "brew install ${packageName}" (macOS).`,
  );
}

/** A loopback port that was free a moment ago, for a program that cannot pick its own. */
export async function freePort() {
  const server = createServer();
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}
