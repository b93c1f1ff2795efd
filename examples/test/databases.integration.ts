import { once } from 'node:events';
import { until } from '../../packages/core/test/support/servers';
import { useMariadb } from '../../packages/mysql2/test/support/mariadb';
import { usePostgres } from '../../packages/pg/test/support/postgres';
import { startExample } from './support/run';

const postgres = usePostgres();
const mariadb = useMariadb();
const SERVERS = { postgres, mysql: mariadb };

type Scheme = keyof typeof SERVERS;

const SHORT = { 'X-Timeout-Ms': '500' };

/** Starts an example on a database that has no table yet. */
async function start(file: string, scheme: Scheme) {
  const { config, observer } = SERVERS[scheme];
  const { host, port, user, database } = config;
  await (observer as any).query('DROP TABLE notes');
  return startExample(file, {
    DATABASE_URL: `${scheme}://${user}@${host}:${port}/${database}`,
    ...{ PGHOST: host, PGPORT: `${port}`, PGUSER: user, PGDATABASE: database },
  });
}

describe.each<[string, Scheme]>([
  ['postgres.ts', 'postgres'],
  ['mysql.ts', 'mysql'],
  ['sequelize.ts', 'postgres'],
  ['sequelize.ts', 'mysql'],
])('%s on %s', (file, scheme) => {
  const database = SERVERS[scheme];

  test('stores and lists notes', async () => {
    const { origin } = await start(file, scheme);
    const post = (note: object) =>
      fetch(`${origin}/notes`, {
        method: 'POST',
        headers: { 'Content-Type': 'application/json' },
        body: JSON.stringify(note),
      });

    expect((await post({ text: 'hello' })).status).toBe(201);
    expect((await post({})).status).toBe(400);
    expect(await (await fetch(`${origin}/notes`)).json()).toEqual([{ text: 'hello' }]);
  });

  test('stops the slow report on expiry and on a hang-up, and goes on serving', async () => {
    const { origin } = await start(file, scheme);

    const expiring = fetch(`${origin}/report`, { headers: SHORT });
    await until(database.sleepers);
    expect((await expiring).status).toBe(504);
    await database.sleepGoneAt();

    const user = new AbortController();
    fetch(`${origin}/report`, { signal: user.signal }).catch(() => {});
    await until(database.sleepers);
    user.abort();
    await database.sleepGoneAt();

    expect((await fetch(`${origin}/notes`)).status).toBe(200);
  });
});

test('postgres.ts records a charge that ends after the 504', async () => {
  const { origin } = await start('postgres.ts', 'postgres');
  expect((await fetch(`${origin}/orders`, { method: 'POST' })).status).toBe(504);
  await until(async () => (await postgres.notes()).includes('charge 1'));
});

test('mysql.ts records a payment that ends after the 504, and after SIGTERM', async () => {
  const { origin, child } = await start('mysql.ts', 'mysql');
  expect((await fetch(`${origin}/orders`, { method: 'POST', headers: SHORT })).status).toBe(504);
  child.kill('SIGTERM');
  expect(await once(child, 'exit')).toEqual([0, null]);
  expect(await mariadb.notes()).toEqual(['ordered', 'paid']);
});

test.each<Scheme>(['postgres', 'mysql'])(
  'sequelize.ts rolls back a late import on %s',
  async (scheme) => {
    const database = SERVERS[scheme];
    const { origin, child } = await start('sequelize.ts', scheme);
    const reply = fetch(`${origin}/imports`, { method: 'POST' });
    await until(database.sleepers);
    expect((await reply).status).toBe(504);
    await database.sleepGoneAt();

    child.kill('SIGTERM');
    expect(await once(child, 'exit')).toEqual([0, null]);
    expect(await database.notes()).toEqual([]);
  },
);
