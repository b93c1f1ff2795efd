// Connections without a kernel. On a real socket, the noise of the system calls is many times the
// few microseconds that are to be measured.

import { createServer, type RequestListener, type Server } from 'node:http';
import { Duplex } from 'node:stream';

/** A socket whose other end is `onData`. It has the methods that node:http and pg call. */
export class MemorySocket extends Duplex {
  readonly remoteAddress = '127.0.0.1';

  constructor(private readonly onData: (chunk: Buffer) => void) {
    super();
  }

  override _read(): void {}

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    this.onData(chunk);
    done();
  }

  connect(): void {
    setImmediate(() => this.emit('connect'));
  }

  setKeepAlive(): void {}
  setNoDelay(): void {}
  setTimeout(): void {}
  ref(): void {}
  unref(): void {}
}

/** Node's real HTTP server and parser, fed from memory. */
export class MemoryServer {
  /** Whether a request is being read at this moment. A handler that starts later was queued. */
  reading = false;
  private readonly server: Server;
  private readonly free: MemorySocket[] = [];
  private waiting = 0;
  private onAllAnswered = (): void => {};

  /** @param status What every answer must be. */
  constructor(
    listener: RequestListener,
    private readonly status = 200,
  ) {
    this.server = createServer(listener);
  }

  /** Sends `count` requests at once, each on a connection of its own, and waits for the answers. */
  send(count: number, timeoutMs: number): Promise<void> {
    const request = Buffer.from(
      `GET / HTTP/1.1\r\nHost: bench\r\nX-Timeout-Ms: ${timeoutMs}\r\n\r\n`,
    );
    this.waiting += count;
    for (let i = 0; i < count; i++) {
      let socket = this.free.pop();
      while (socket?.writable === false) socket = this.free.pop();
      // Each in a callback of its own, as from a socket, so that a quick one ends before the next.
      const client = socket ?? this.connect();
      setImmediate(this.read, client, request);
    }
    return new Promise((resolve) => (this.onAllAnswered = resolve));
  }

  private readonly read = (client: MemorySocket, request: Buffer): void => {
    this.reading = true;
    client.push(request);
    this.reading = false;
  };

  private connect(): MemorySocket {
    const socket = new MemorySocket((chunk) => {
      if (chunk.toString('latin1', 0, 5) !== 'HTTP/') return;
      const status = Number(chunk.toString('latin1', 9, 12));
      if (status !== this.status) throw new Error(`A request was answered ${status}`);
      this.free.push(socket);
      if (--this.waiting === 0) setImmediate(this.onAllAnswered);
    });
    this.server.emit('connection', socket);
    return socket;
  }
}

/** The server's side of an HTTP connection, on which every GET is answered at once. */
export function memoryCallee(): MemorySocket {
  const reply = Buffer.from('HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok');
  const socket = new MemorySocket((chunk) => {
    if (chunk.length > 0) setImmediate(() => socket.push(reply));
  });
  return socket;
}

function message(type: string, body: string): Buffer {
  const bytes = Buffer.from(`${type}\0\0\0\0${body}`, 'latin1');
  bytes.writeInt32BE(4 + body.length, 1);
  return bytes;
}

/** The server's side of a PostgreSQL connection, on which every simple query succeeds at once. */
export function memoryPostgres(): MemorySocket {
  const ready = message('Z', 'I');
  const welcome = Buffer.concat([message('R', '\0\0\0\0'), ready]);
  const done = Buffer.concat([message('C', 'SELECT 0\0'), ready]);
  const socket = new MemorySocket((chunk) => {
    const isStartup = chunk[0] === 0;
    setImmediate(() => socket.push(isStartup ? welcome : done));
  });
  return socket;
}
