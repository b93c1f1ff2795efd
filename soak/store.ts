import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { fault, type Findings, saw } from './findings';
import { type Plan, writesOf } from './plan';

/** Longer than a handler pauses between two of its calls, however busy the machine. */
const QUIET_MS = 500;

/**
 * The backend of all three services, which knows nothing of deadlines. `GET /?ms=` is a read.
 * `POST /?ms=&id=&write=` takes effect as it arrives, whether or not its sender waits for the reply.
 */
export class Store {
  /** By request, one bit for each of its writes. */
  private readonly written: Uint8Array;
  private readonly server = createServer({ keepAliveTimeout: 0 }, this.serve.bind(this));
  private busyUntil = 0;

  constructor(
    requests: number,
    private readonly findings: Findings,
  ) {
    this.written = new Uint8Array(requests);
  }

  /** Resolves to its port. */
  async start(): Promise<number> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
    return (this.server.address() as AddressInfo).port;
  }

  /** Waits for the writes that outlive their callers. */
  async quiet(): Promise<void> {
    do await sleep(50);
    while (performance.now() < this.busyUntil + QUIET_MS);
  }

  closeConnections(): void {
    this.server.closeAllConnections();
  }

  stop(): void {
    this.server.close().closeAllConnections();
  }

  hasWriteOf(id: number): boolean {
    return this.written[id] !== 0;
  }

  /** A transfer must have made all of its writes, or none. */
  audit(plan: Plan): void {
    const made = this.written[plan.id] as number;
    if (made === 0) return;
    const missing = writesOf(plan).filter((write) => !(made & (1 << write)));
    if (missing.length === 0) saw(this.findings, 'whole transfer');
    else fault(this.findings, 'torn', `request ${plan.id} lacks writes ${missing.join(', ')}`);
  }

  private serve(req: IncomingMessage, res: ServerResponse): void {
    const query = new URLSearchParams(req.url?.slice(1));
    const ms = Number(query.get('ms'));
    if (req.method === 'POST') this.write(Number(query.get('id')), Number(query.get('write')));
    this.busyUntil = Math.max(this.busyUntil, performance.now() + ms);
    setTimeout(() => res.end(), ms);
  }

  private write(id: number, write: number): void {
    const before = this.written[id] as number;
    if (before & (1 << write)) fault(this.findings, 'post', `request ${id} repeated a write`);
    this.written[id] = before | (1 << write);
  }
}
