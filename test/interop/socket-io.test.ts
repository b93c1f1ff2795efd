import http from 'node:http';
import express from 'express';
import { Server } from 'socket.io';
import { io as connect } from 'socket.io-client';
import { currentDeadline } from 'timebound';
import { deadline } from 'timebound/express';
import { deadlineFetch } from 'timebound/fetch';
import { afterTest, serve, until } from '../../packages/core/test/support/servers';
import { limited } from './recipes/socket-io';

const TRANSPORTS = { WebSocket: ['websocket'], 'long polling': ['polling'] };

describe.each(Object.entries(TRANSPORTS))('over %s', (_name, transports) => {
  /** Serves Express and socket.io on one port, and connects a client with a header of no time. */
  async function connected(listener: (...args: any[]) => unknown) {
    const app = express().use(deadline({ limitMs: 10_000 }));
    const server = http.createServer(app);
    const io = new Server(server);
    const atConnection: unknown[] = [];
    io.on('connection', (socket) => {
      atConnection.push(currentDeadline());
      socket.on('search', listener);
    });
    const origin = await serve(server);
    const client = connect(origin, {
      transports,
      reconnection: false,
      extraHeaders: { 'X-Timeout-Ms': '0' },
    });
    // The server says goodbye first, or a poll that is cut would fail after the test has ended.
    afterTest(async () => {
      for (const socket of io.sockets.sockets.values()) socket.conn.close();
      await until(() => client.disconnected);
    });
    await until(() => client.connected);
    return { app, io, origin, client, atConnection };
  }

  test('an event that runs out of time is answered, and its call aborted', async () => {
    let aborted = false;
    const callee = await serve((_req, res) => res.on('close', () => (aborted = true)));
    const { client } = await connected(limited(1500, () => deadlineFetch()(callee)));

    expect(await client.emitWithAck('search', 'shoes')).toEqual({ error: 'timeout' });
    await until(() => aborted);
  });

  test('each event has a deadline of its own', async () => {
    const deadlines = new Set();
    const { client } = await connected(
      limited(60_000, async () => {
        deadlines.add(currentDeadline());
        return currentDeadline()!.remainingMs() > 50_000;
      }),
    );

    const replies = await Promise.all([1, 2].map((n) => client.emitWithAck('search', n)));

    expect(replies).toEqual([{ result: true }, { result: true }]);
    expect(deadlines.size).toBe(2);
  });

  test("a socket and its events have no HTTP request's deadline", async () => {
    const { app, io, origin, client, atConnection } = await connected((_payload, ack) =>
      ack(currentDeadline() === undefined),
    );
    const unlimited = new Promise((resolve) =>
      client.on('news', () => resolve(client.emitWithAck('search', 'news'))),
    );
    // The request is still being served when the event that it provoked arrives.
    app.get('/', async (_req, res) => (io.emit('news'), res.json(await unlimited)));

    expect(await (await fetch(origin)).json()).toBe(true);
    expect(atConnection).toEqual([undefined]);
  });

  test('a handler that fails is logged, and the client is told no more than that', async () => {
    const log = jest.spyOn(console, 'error').mockImplementation(() => {});
    afterTest(() => log.mockRestore());
    const secret = new Error('secret');
    const { client } = await connected(limited(5000, () => Promise.reject(secret)));

    expect(await client.emitWithAck('search', 'shoes')).toEqual({ error: 'failed' });
    expect(log).toHaveBeenCalledWith(secret);
  });

  test('an event with no payload is acknowledged', async () => {
    const { client } = await connected(limited(5000, async (payload) => typeof payload));

    expect(await client.emitWithAck('search')).toEqual({ result: 'undefined' });
  });

  test('an event that asks for no acknowledgement is handled all the same', async () => {
    const payloads: unknown[] = [];
    const { client } = await connected(limited(5000, async (payload) => payloads.push(payload)));

    client.emit('search', 'first', 'no function');

    expect(await client.emitWithAck('search', 'second')).toEqual({ result: 2 });
  });
});
