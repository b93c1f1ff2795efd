import { connect, type Socket } from 'node:net';
import type { Plan } from '../plan';
import { header, readReply, type Reply } from './reply';

/** Far beyond any limit in the chain, however busy the machine. */
const GIVE_UP_MS = 10_000;
const BODY = 'order=1&amount=100';

export interface Outcome {
  readonly ending: 'reply' | 'closed' | 'hungUp' | 'silence';
  readonly reply: Reply | undefined;
}

/** A kept-alive connection, on which each byte is accounted for. */
export class Connection {
  private readonly socket: Socket;
  private onData: (bytes: string) => void;
  private onClose = (): void => {};

  constructor(
    port: number,
    private readonly onStrayBytes: (bytes: string) => void,
  ) {
    this.onData = onStrayBytes;
    this.socket = connect({ port, host: '127.0.0.1', noDelay: true })
      .setEncoding('latin1')
      .on('data', (bytes: string) => this.onData(bytes))
      .on('error', () => {})
      .on('close', () => this.onClose());
  }

  get usable(): boolean {
    return this.socket.writable;
  }

  close(): void {
    this.socket.destroy();
  }

  send(plan: Plan): Promise<Outcome> {
    return new Promise((resolve) => {
      let received = '';
      let reply: Reply | undefined;
      const end = (ending: Outcome['ending']): void => {
        clearTimeout(timer);
        this.onData = this.onStrayBytes;
        this.onClose = (): void => {};
        if (ending !== 'reply' || plan.conduct === 'stallsUpload') this.close();
        resolve({ ending, reply });
      };
      const timer =
        plan.conduct === 'hangsUp'
          ? setTimeout(end, plan.patienceMs, 'hungUp')
          : setTimeout(end, GIVE_UP_MS, 'silence');

      this.onClose = (): void => end(reply?.complete ? 'reply' : 'closed');
      this.onData = (bytes): void => {
        reply = readReply((received += bytes));
        if (!reply) return;
        if (reply.surplus) end('hungUp');
        else if (reply.status === 200 && plan.steps[plan.entry]?.act === 'stalledBody')
          end('hungUp');
        // A connection that is to close is watched until it does.
        else if (reply.complete && header(reply.head, 'connection') !== 'close') end('reply');
      };
      this.socket.write(requestBytes(plan), 'latin1');
    });
  }
}

function requestBytes({ id, method, headers, conduct }: Plan): string {
  const body = method === 'POST' ? BODY : '';
  const all = { Host: 'soak', 'Content-Type': 'text/plain', 'Content-Length': body.length };
  const lines = Object.entries({ ...all, ...headers }).map(([name, text]) => `${name}: ${text}`);
  const sent = conduct === 'stallsUpload' ? body.slice(0, 5) : body;
  return [`${method} /${id} HTTP/1.1`, ...lines, '', sent].join('\r\n');
}
