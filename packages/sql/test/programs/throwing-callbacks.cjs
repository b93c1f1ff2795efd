// Serves callbacks that throw, on a pool of one, and prints what became of each request. An uncaught
// exception ends it. Its arguments are the driver, the pool's config as JSON, and the scenarios.

const { once } = require('node:events');
const http = require('node:http');
const timebound = require('../../../../dist/core/src');
const { deadline } = require('../../../../dist/core/src/http');

const [driver, configJson, ...names] = process.argv.slice(2);
const config = JSON.parse(configJson);
const isPostgres = driver.startsWith('pg');
const SLEEP = isPostgres ? 'SELECT pg_sleep(30)' : 'SELECT SLEEP(30)';
const plainPool = isPostgres
  ? new (require(driver).Pool)({ ...config, max: 1 })
  : require(driver).createPool({ ...config, connectionLimit: 1 });
const isControl = names[0] === '--without-timebound';
const pool = isControl
  ? plainPool
  : require(`../../../../dist/${isPostgres ? 'pg' : 'mysql2'}/src`).deadlinePool(plainPool);

const acquire = (callback) => (isPostgres ? pool.connect(callback) : pool.getConnection(callback));
const runQuery = (sql) =>
  new Promise((resolve, reject) => pool.query(sql, (error) => (error ? reject(error) : resolve())));

function rethrow(error) {
  if (error) throw error;
}

const SCENARIOS = {
  rethrow: () => pool.query(SLEEP, rethrow),
  readResult: (res) => pool.query(SLEEP, (_error, result) => res.end(result.rows)),
  wrapMessage: () =>
    pool.query(SLEEP, (error) => {
      throw new Error(`Query failed: ${error.message}`);
    }),
  wait() {
    pool.query(SLEEP, () => {});
    pool.query('SELECT 1', rethrow);
    acquire((_error, client) => client.query('SELECT 1'));
  },
  refused: () => pool.query(SLEEP, () => pool.query(SLEEP, () => pool.query(SLEEP, rethrow))),
  skippedRelease: () =>
    acquire((_error, client) => client.query(SLEEP, (error) => (rethrow(error), client.release()))),
  skippedReleaseAfterStep: () =>
    acquire((_error, client) => {
      const run = () => new Promise(() => client.query(SLEEP, rethrow));
      timebound.withDeadline(20, run).catch(() => {});
    }),
  afterRollback: () =>
    acquire((_error, client) =>
      client.query('BEGIN', () =>
        client.query(SLEEP, (error) => client.query('ROLLBACK', () => rethrow(error))),
      ),
    ),
  resultAfterRollback: (res) =>
    acquire((_error, client) =>
      client.query(SLEEP, (_error, result) => client.query('ROLLBACK', () => res.end(result.rows))),
    ),
  resultAfterFallback: (res) =>
    pool.query(SLEEP, (_error, result) => pool.query('SELECT 1', () => res.end(result.rows))),
  databaseError: () => pool.query('SELECT * FROM missing', rethrow),
  result: () => pool.query('SELECT 1', () => JSON.parse('{')),
};

async function main() {
  let eventCount = 0;
  timebound.onEvent(({ type }) => type === 'rejection.unhandled' && eventCount++);
  const handler = (req, res) => void SCENARIOS[req.url.slice(1)](res);
  const limitMs = names.some((name) => /^(databaseError|result)$/.test(name)) ? 60_000 : 200;
  const server = http.createServer(isControl ? handler : deadline({ limitMs }, handler));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const results = {};
  for (const name of names.slice(isControl ? 1 : 0)) {
    await runQuery('SELECT 1');
    const countBefore = eventCount;
    const { status } = await fetch(`http://127.0.0.1:${server.address().port}/${name}`);
    // This hangs if the pool's only connection has leaked.
    await runQuery('SELECT 1');
    while (eventCount === countBefore) await new Promise((resolve) => setTimeout(resolve, 2));
    results[name] = status;
  }
  console.log(JSON.stringify(results));
  process.exit();
}

void main();
