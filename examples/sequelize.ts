// A service on Sequelize whose queries stop on the server when their request does.
//
// Outside the clone, install timebound as its README says, copy this file to examples/, and run:
//
//   npm pkg set type=module
//   npm install express sequelize pg    # or mysql2 in place of pg, with a mysql:// URL
//   DATABASE_URL=postgres://user:password@localhost/test node examples/sequelize.ts
//
//   curl localhost:3000/notes -H 'Content-Type: application/json' -d '{"text":"hello"}'
//   curl localhost:3000/notes
//   curl localhost:3000/report    # 504 after two seconds, and the query is cancelled
//   curl localhost:3000/imports -X POST    # 504 too, and nothing of it is left in /notes

import type { AddressInfo } from 'node:net';
import express from 'express';
import { DataTypes, Sequelize } from 'sequelize';
import { deadline } from 'timebound/express';
import { deadlineSequelize } from 'timebound/sequelize';

const url = process.env.DATABASE_URL;
if (!url) throw new Error('Set DATABASE_URL to a postgres:// or mysql:// URL');

const sequelize = deadlineSequelize(new Sequelize(url, { logging: false }));
const Note = sequelize.define('note', { text: { type: DataTypes.TEXT, allowNull: false } });

// A stand-in for a query that takes far too long.
const SLOW = sequelize.getDialect() === 'postgres' ? 'SELECT pg_sleep(30)' : 'SELECT SLEEP(30)';

const app = express();
app.use(deadline({ limitMs: 2000 }));

app.get('/notes', async (_req, res) => {
  res.json(await Note.findAll({ attributes: ['text'], limit: 100 }));
});

app.post('/notes', express.json(), async (req, res) => {
  const { text } = (req.body ?? {}) as { text?: unknown };
  if (typeof text !== 'string') return void res.status(400).json({ error: 'text is required' });
  await Note.create({ text });
  res.status(201).json({ text });
});

// A transaction has written nothing until its COMMIT, so the deadline rolls it back.
app.post('/imports', async (_req, res) => {
  await sequelize.transaction(async (transaction) => {
    await Note.create({ text: 'imported' }, { transaction });
    await sequelize.query(SLOW, { transaction });
  });
  res.sendStatus(201);
});

app.get('/report', async (_req, res) => {
  const [rows] = await sequelize.query(SLOW);
  res.json(rows);
});

void sequelize.sync().then(() => {
  const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', (error) => {
    if (error) throw error;
    console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  });
  process.once('SIGTERM', () => server.close(() => void sequelize.close()));
});
