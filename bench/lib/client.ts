// An HTTP/1.1 client that costs a fraction of Node's, so that one process can load several services
// without taking their cores. As real clients do, it says how long it will wait, and closes its
// connection when that time is over.

import { connect, type Socket } from 'node:net';

/**
 * - `kept`: a pool that begins with 400 connections, and opens more on demand
 * - `growing`: one that begins with 8
 * - `fresh`: a connection per request
 */
export type Connections = 'kept' | 'growing' | 'fresh';

export interface ClientOptions {
  readonly port: number;
  readonly connections: Connections;
  /** How long it waits for an answer. It says so in `X-Timeout-Ms`, unless it is `silent`. */
  readonly waitMs: number;
  readonly silent?: boolean;
  readonly headers?: Readonly<Record<string, string>>;
  /** JSON to post. */
  readonly body?: string;
}

const OPEN_AT_FIRST: Record<Connections, number> = { kept: 400, growing: 8, fresh: 0 };

/** Whether `text` is all of a response. */
function isWhole(text: string): boolean {
  const bodyAt = text.indexOf('\r\n\r\n') + 4;
  if (bodyAt < 4) return false;
  const length = /^content-length: (\d+)/im.exec(text)?.[1];
  return length ? text.length >= bodyAt + Number(length) : text.endsWith('0\r\n\r\n');
}

export class Client {
  /** The last one used is the next, as in Node's agent. */
  private readonly free: Socket[] = [];

  private constructor(readonly options: ClientOptions) {}

  /** Opens the pool's first connections, each with a request for `/`. */
  static async open(options: ClientOptions): Promise<Client> {
    const client = new Client(options);
    const greet = (): Promise<number> => client.exchange('GET / HTTP/1.1\r\nHost: bench\r\n\r\n');
    await Promise.all(Array.from({ length: OPEN_AT_FIRST[options.connections] }, greet));
    return client;
  }

  /** Resolves with the status, or with 0 if none came. */
  send(path: string): Promise<number> {
    const { connections, waitMs, silent, headers, body = '' } = this.options;
    const fields = Object.entries({
      Host: 'bench',
      ...headers,
      ...(connections === 'fresh' && { Connection: 'close' }),
      ...(!silent && { 'X-Timeout-Ms': waitMs }),
      ...(body && { 'Content-Type': 'application/json', 'Content-Length': body.length }),
    });
    const head = fields.map(([name, value]) => `${name}: ${value}\r\n`).join('');
    return this.exchange(`${body ? 'POST' : 'GET'} ${path} HTTP/1.1\r\n${head}\r\n${body}`, waitMs);
  }

  close(): void {
    for (const socket of this.free.splice(0)) socket.destroy();
  }

  private exchange(request: string, waitMs = 10_000): Promise<number> {
    const socket = this.take();
    return new Promise((resolve) => {
      let text = '';
      const end = (status: number): void => {
        clearTimeout(timer);
        socket.off('data', onData).off('close', giveUp);
        if (status === 0 || /^connection: close/im.test(text)) socket.destroy();
        else this.free.push(socket);
        resolve(status);
      };
      const giveUp = (): void => end(0);
      const onData = (chunk: Buffer): void => {
        text += chunk.toString('latin1');
        if (isWhole(text)) end(Number(text.split(' ', 2)[1]));
      };
      const timer = setTimeout(giveUp, waitMs);
      socket.on('data', onData).on('close', giveUp).write(request);
    });
  }

  private take(): Socket {
    let socket = this.free.pop();
    while (socket && !socket.writable) socket = this.free.pop();
    return socket ?? connect(this.options.port, '127.0.0.1').on('error', () => {});
  }
}
