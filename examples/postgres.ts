// A service on PostgreSQL whose queries stop on the server when their request does.
//
// Outside the clone, install timebound as its README says, copy this file to examples/, and run:
//
//   npm pkg set type=module
//   npm install express pg
//
// Start a database, then the service:
//
//   initdb -D /tmp/notes -U postgres -A trust && pg_ctl -D /tmp/notes -o '-k /tmp' start
//   PGUSER=postgres node examples/postgres.ts
//
// On Debian and Ubuntu, `pg_virtualenv node examples/postgres.ts` does both.
//
//   curl localhost:3000/notes -H 'Content-Type: application/json' -d '{"text":"hello"}'
//   curl localhost:3000/notes
//   curl localhost:3000/report    # 504 after two seconds, and the query is cancelled
//   curl localhost:3000/orders -X POST    # 504 too, yet charged and recorded in /notes

import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import express from 'express';
import { Pool } from 'pg';
import { deadline } from 'timebound/express';
import { deadlinePool } from 'timebound/pg';

// pg reads the address from PGHOST, PGPORT, PGUSER and the like.
const pool = deadlinePool(new Pool({ connectionTimeoutMillis: 2000 }));
pool.on('error', (error) => console.error(`An idle connection was lost: ${error.message}`));

// A stand-in for a payment provider, which takes longer than a request may.
const provider = createServer((_req, res) => setTimeout(() => res.end('charge 1'), 2500));
provider.listen(0, '127.0.0.1');

const app = express();
app.use(deadline({ limitMs: 2000 }));

app.get('/notes', async (_req, res) => {
  const { rows } = await pool.query('SELECT text FROM notes LIMIT 100');
  res.json(rows);
});

app.post('/notes', express.json(), async (req, res) => {
  const { text } = (req.body ?? {}) as { text?: unknown };
  if (typeof text !== 'string') return void res.status(400).json({ error: 'text is required' });
  await pool.query('INSERT INTO notes (text) VALUES ($1)', [text]);
  res.status(201).json({ text });
});

// Once the charge has been sent, the deadline no longer keeps it from being recorded.
app.post('/orders', async (_req, res) => {
  const { port } = provider.address() as AddressInfo;
  const charge = await fetch(`http://127.0.0.1:${port}/charges`, { method: 'POST' });
  await pool.query('INSERT INTO notes (text) VALUES ($1)', [await charge.text()]);
  res.sendStatus(201);
});

app.get('/report', async (_req, res) => {
  const { rows } = await pool.query('SELECT pg_sleep(30)');
  res.json(rows);
});

void pool.query('CREATE TABLE IF NOT EXISTS notes (text text NOT NULL)').then(() => {
  const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', (error) => {
    if (error) throw error;
    console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  });
});
