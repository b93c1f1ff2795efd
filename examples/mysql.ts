// A service on MySQL or MariaDB whose queries stop on the server when their request does.
//
// Outside the clone, install timebound as its README says, copy this file to examples/, and run:
//
//   npm pkg set type=module
//   npm install express mysql2
//   DATABASE_URL=mysql://user:password@localhost/test node examples/mysql.ts
//
//   curl localhost:3000/notes -H 'Content-Type: application/json' -d '{"text":"hello"}'
//   curl localhost:3000/notes
//   curl localhost:3000/report    # 504 after two seconds, and the query is killed
//   curl localhost:3000/orders -X POST    # 504 too, yet ordered and paid in /notes

import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import express from 'express';
import { createPool } from 'mysql2/promise';
import { deadline } from 'timebound/express';
import { deadlinePool } from 'timebound/mysql2';

const pool = deadlinePool(createPool({ uri: process.env.DATABASE_URL, connectTimeout: 2000 }));

const app = express();
app.use(deadline({ limitMs: 2000 }));

app.get('/notes', async (_req, res) => {
  const [rows] = await pool.query('SELECT text FROM notes LIMIT 100');
  res.json(rows);
});

app.post('/notes', express.json(), async (req, res) => {
  const { text } = (req.body ?? {}) as { text?: unknown };
  if (typeof text !== 'string') return void res.status(400).json({ error: 'text is required' });
  await pool.execute('INSERT INTO notes (text) VALUES (?)', [text]);
  res.status(201).json({ text });
});

// Once the order has been sent, the deadline no longer keeps its payment from being recorded.
app.post('/orders', async (_req, res) => {
  await pool.execute('INSERT INTO notes (text) VALUES (?)', ['ordered']);
  await sleep(2500); // A payment provider that takes longer than a request may.
  await pool.execute('INSERT INTO notes (text) VALUES (?)', ['paid']);
  res.sendStatus(201);
});

app.get('/report', async (_req, res) => {
  const [rows] = await pool.query('SELECT SLEEP(30)');
  res.json(rows);
});

void pool.query('CREATE TABLE IF NOT EXISTS notes (text text NOT NULL)').then(() => {
  const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', (error) => {
    if (error) throw error;
    console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  });
  // close() also waits for an order whose caller has had its 504, so the pool outlasts it.
  process.once('SIGTERM', () => server.close(() => void pool.end()));
});
