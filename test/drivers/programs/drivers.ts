// Clients that timebound has no adapter for, each with one connection, used as their manuals say.

import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import tls from 'node:tls';
import { promisify } from 'node:util';

export interface Addresses {
  mysql: { host: string; port: number; user: string; database: string };
  mysqlSocket: string;
  postgres: object;
  redisPort: number;
  tls: { port: number; ca: string };
  http: string;
  http2: string;
}

export interface Driver {
  write(text: string): Promise<unknown>;
  /** Calls back as the client does: with no promise in between, if it takes a callback. */
  read(callback: (error?: unknown) => void): void;
  /** Reads a large body more slowly than it comes. */
  download?(): Promise<void>;
  end(): unknown;
}

const INSERT = 'INSERT INTO notes VALUES (?)';
const SELECT = 'SELECT * FROM notes';

const settle = (promise: Promise<unknown>, callback: (error?: unknown) => void) =>
  void promise.then(() => callback(), callback);

function mysqlCallbacks(config: object): Driver {
  const pool = require('mysql2').createPool({ ...config, connectionLimit: 1 });
  return {
    write: (text) => promisify(pool.query).call(pool, INSERT, [text]),
    read: (callback) => pool.query(SELECT, callback),
    end: () => promisify(pool.end).call(pool),
  };
}

/** A request of `node:http` or `node:http2`. */
function exchange(request: any, callback: (error?: unknown) => void) {
  request.on('error', callback).on('response', (response: any) => {
    (response.resume ? response : request).resume().on('end', callback);
  });
  request.end();
}

/** With more than one connection it is a pool, which makes a request only as its turn comes. */
function undici6(origin: string, connections = 1): Driver {
  const agent = new (require('undici6').Agent)({ connections });
  return {
    async write(text) {
      const { body } = await agent.request({ origin, path: `/${text}`, method: 'POST' });
      await body.text();
    },
    read: (callback) =>
      agent.dispatch(
        { origin, path: '/', method: 'GET' },
        {
          onConnect() {},
          onHeaders() {},
          onData() {},
          onComplete: () => callback(),
          onError: callback,
        },
      ),
    async download() {
      const { body } = await agent.request({ origin, path: '/large', method: 'GET' });
      await body.forEach(() => sleep(1));
    },
    end: () => agent.close(),
  };
}

function nodeHttp(origin: string, maxSockets = 1): Driver {
  const agent = new http.Agent({ keepAlive: true, maxSockets });
  return {
    write: (text) =>
      promisify(exchange)(http.request(`${origin}/${text}`, { agent, method: 'POST' })),
    read: (callback) => exchange(http.request(origin, { agent }), callback),
    end: () => agent.destroy(),
  };
}

export const DRIVERS = {
  'mysql2 with callbacks': (at) => mysqlCallbacks(at.mysql),
  'mysql2 on a Unix socket': (at) => mysqlCallbacks({ ...at.mysql, socketPath: at.mysqlSocket }),

  'mysql2 with promises'(at) {
    const pool = require('mysql2/promise').createPool({ ...at.mysql, connectionLimit: 1 });
    return {
      write: (text) => pool.execute(INSERT, [text]),
      read: (callback) => settle(pool.query(SELECT), callback),
      end: () => pool.end(),
    };
  },

  Sequelize({ mysql: { user, ...at } }) {
    const { Sequelize, TEXT } = require('sequelize');
    const pool = { max: 1, min: 1 };
    const db = new Sequelize({ ...at, username: user, dialect: 'mysql', logging: false, pool });
    const Note = db.define('note', { text: TEXT }, { timestamps: false });
    Note.removeAttribute('id');
    return {
      write: (text) => Note.create({ text }),
      read: (callback) => settle(Note.findAll(), callback),
      end: () => db.close(),
    };
  },

  'plain pg'(at) {
    const pool = new (require('pg').Pool)({ ...at.postgres, max: 1, idleTimeoutMillis: 0 });
    return {
      write: (text) => pool.query('INSERT INTO notes VALUES ($1)', [text]),
      read: (callback) => pool.query(SELECT, callback),
      end: () => pool.end(),
    };
  },

  ioredis(at) {
    const redis = new (require('ioredis').Redis)(at.redisPort, '127.0.0.1');
    return {
      write: (text) => redis.rpush('notes', text),
      read: (callback) => redis.llen('notes', callback),
      end: () => redis.quit(),
    };
  },

  /** Each line that it sends is answered with one. */
  'a TLS socket'(at) {
    const socket = tls.connect({ host: '127.0.0.1', ...at.tls });
    const lines = createInterface(socket);
    return {
      write: (text) => (socket.write(`${text}\n`), once(lines, 'line')),
      read: (callback) => (socket.write('\n'), lines.once('line', () => callback())),
      end: () => socket.end(),
    };
  },

  'node:http2'(at) {
    const session = http2.connect(at.http2);
    return {
      write: (text) =>
        promisify(exchange)(session.request({ ':method': 'POST', ':path': `/${text}` })),
      read: (callback) => exchange(session.request(), callback),
      end: () => session.close(),
    };
  },

  'node:http': (at) => nodeHttp(at.http),
  'undici 6': (at) => undici6(at.http),
  'node:http with two sockets': (at) => nodeHttp(at.http, 2),
  'undici 6 with two connections': (at) => undici6(at.http, 2),
} satisfies Record<string, (at: Addresses) => Driver>;

export type DriverName = keyof typeof DRIVERS;
