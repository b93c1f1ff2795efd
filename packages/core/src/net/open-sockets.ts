import type { Server } from 'node:http';
import type { Socket } from 'node:net';
import { Server as TlsServer } from 'node:tls';
import { speaksHttp } from './socket-internals';

interface Check {
  readonly intervalMs: number;
  readonly visit: (socket: Socket) => void;
  timer?: NodeJS.Timeout;
}

/** The connections of a server that speak HTTP. Its timers run only while there are some. */
export class OpenSockets {
  private readonly sockets = new Set<Socket>();
  private readonly checks = new Set<Check>();

  constructor(server: Server) {
    const event = server instanceof TlsServer ? 'secureConnection' : 'connection';
    server.on(event, (socket: Socket) => this.add(socket));
  }

  forEach(visit: (socket: Socket) => void): void {
    for (const socket of this.sockets) {
      if (speaksHttp(socket)) visit(socket);
      else this.delete(socket);
    }
  }

  /** Visits every connection at each interval, until the returned function is called. */
  checkEvery(intervalMs: number, visit: (socket: Socket) => void): () => void {
    const check: Check = { intervalMs, visit };
    this.checks.add(check);
    if (this.sockets.size > 0) this.start(check);
    return () => {
      this.checks.delete(check);
      clearInterval(check.timer);
    };
  }

  private add(socket: Socket): void {
    if (this.sockets.size === 0) for (const check of this.checks) this.start(check);
    this.sockets.add(socket);
    socket.once('close', () => this.delete(socket));
  }

  private delete(socket: Socket): void {
    this.sockets.delete(socket);
    if (this.sockets.size === 0) for (const { timer } of this.checks) clearInterval(timer);
  }

  private start(check: Check): void {
    check.timer = setInterval(() => this.forEach(check.visit), check.intervalMs).unref();
  }
}
