// Serves one request whose query nobody awaits, and prints what timebound makes of its rejection.

import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { onEvent } from '../../../packages/core/src';
import { deadline } from '../../../packages/core/src/http';
import { ormsOn, prismaFrom } from './orms';

const { name, dialect, config, sql, prismaFolder } = JSON.parse(process.argv[2]);

async function main() {
  const orm = name === 'Prisma' ? prismaFrom(require(prismaFolder)) : ormsOn(dialect)[name];
  const db = await orm.open({ ...config, max: 1 });
  await db.query('SELECT 1');
  onEvent(({ type }) => {
    if (type !== 'rejection.unhandled') return;
    console.log(type);
    // A read rejects before its cancel has been sent, and ending the pool waits for that.
    void db.end().then(() => process.exit(0));
  });

  const server = http.createServer(deadline({ limitMs: 100 }, () => void db.query(sql)));
  server.listen(0, '127.0.0.1', () => {
    http.get({ host: '127.0.0.1', port: (server.address() as AddressInfo).port });
  });
}

void main();
