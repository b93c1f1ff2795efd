// Queries with neither a callback nor a listener are stopped: one running, and one waiting.

import { once } from 'node:events';
import http from 'node:http';
import mysql from 'mysql2';
import { deadline } from '../../../core/src/http';
import { deadlinePool } from '../../src';

async function main() {
  const config = { host: '127.0.0.1', port: Number(process.argv[2]), user: 'root' };
  const pool = deadlinePool(mysql.createPool({ ...config, connectionLimit: 1 }));
  const listener = deadline({ limitMs: 200 }, () => {
    pool.query('SELECT SLEEP(30)');
    pool.query('SELECT 1');
  });
  const server = http.createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  await fetch(`http://127.0.0.1:${(server.address() as any).port}`);
  await pool.promise().query('SELECT 1');
  console.log('alive');
  process.exit();
}

void main();
