// Closing a connection does not stop its query; only a KILL on another connection does. The pool's are
// all busy just when one is needed, so it gets one more, which its KILLs take turns on.

import { connect } from 'node:net';
import { readsConnection } from '../../core/src/resource';
import type { Cancel, CancelFate } from '../../sql/src';
import type { ConnectionConfig, MysqlConnection, MysqlError } from './internals';
import { ask, IDENTIFY, identityIn } from './server';

/** How long the connection is kept for the next KILL. Under overload that comes sooner. */
const IDLE_MS = 1000;

/** How long the server may take to let us in, or to answer. */
const SILENCE_MS = 10_000;

interface Kill extends Cancel {
  sent: boolean;
  readonly threadId: number;
  readonly onDone: (fate: CancelFate) => void;
}

/** The connections on which one pool's KILLs are sent: at most one to each server, for each user. */
export class Killers {
  private readonly open = new Map<string, Killer>();

  /** @param identity What `target` got for `IDENTIFY`. */
  kill(target: MysqlConnection, identity: string, onDone: Kill['onDone']): Cancel {
    const key = `${target.config.user} ${target.stream.remoteAddress} ${identity}`;
    let killer = this.open.get(key);
    if (!killer) {
      killer = new Killer(connectLike(target), identity, () => this.open.delete(key));
      this.open.set(key, killer);
    }
    return killer.add(target.threadId, onDone);
  }
}

class Killer {
  /** In order. Only the first may have been sent. */
  private readonly kills = new Set<Kill>();
  private busy = true;
  private closed = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly connection: MysqlConnection,
    identity: string,
    private readonly onClosed: () => void,
  ) {
    connection.on('error', () => this.close());
    this.closeIn(SILENCE_MS);
    ask(connection, IDENTIFY, (error, rows) => {
      // Behind a load balancer this may be another server, where the same id is someone else's.
      if (isFatal(error) || identityIn(rows) !== identity) this.close();
      else this.sendNext();
    });
  }

  add(threadId: number, onDone: Kill['onDone']): Cancel {
    const kill: Kill = { threadId, onDone, sent: false, withdraw: () => this.kills.delete(kill) };
    this.kills.add(kill);
    if (!this.busy) this.sendNext();
    return kill;
  }

  private sendNext(): void {
    if (this.closed) return;
    const [kill] = this.kills;
    this.busy = kill !== undefined;
    this.closeIn(kill ? SILENCE_MS : IDLE_MS);
    if (!kill) return;
    kill.sent = true;
    ask(this.connection, `KILL QUERY ${kill.threadId}`, (error) => {
      if (isFatal(error)) return this.close();
      if (this.kills.delete(kill)) kill.onDone(error ? 'failed' : 'spent');
      this.sendNext();
    });
  }

  private closeIn(ms: number): void {
    const { stream } = this.connection;
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.close(), ms).unref();
    // A script that has finished need not wait for it. A tunnel's stream may have no such methods.
    if (this.busy) stream.ref?.();
    else stream.unref?.();
  }

  private close(): void {
    if (this.closed) return;
    const { connection } = this;
    this.closed = true;
    clearTimeout(this.timer);
    this.onClosed();
    // The server logs a connection that ends with no goodbye.
    if (!this.busy) return connection.end(() => {});
    connection.close();
    connection.stream.destroy();
    for (const kill of this.kills) {
      if (this.kills.delete(kill)) kill.onDone(kill.sent ? 'unconfirmed' : 'failed');
    }
  }
}

function isFatal(error: MysqlError | null): boolean {
  return error?.fatal === true;
}

/** Opens a connection that belongs to no pool, with the config of `target` and to the same address. */
function connectLike(target: MysqlConnection): MysqlConnection {
  const { config } = target;
  const { remoteAddress } = target.stream;
  if (typeof config.stream === 'object' && config.stream) throw new Error('The socket is in use');
  // A second look-up of the host's name may give another server.
  const dial = (): unknown => connect({ port: config.port, host: remoteAddress, noDelay: true });
  const stream = config.stream ?? (remoteAddress ? dial : undefined);
  const own = Object.create(Object.getPrototypeOf(config) as object) as ConnectionConfig;
  Object.assign(own, config, { stream });

  let prototype = Object.getPrototypeOf(target) as object;
  while (!Object.hasOwn(prototype, 'handlePacket')) {
    prototype = Object.getPrototypeOf(prototype) as object;
  }
  const Connection = prototype.constructor as new (options: object) => MysqlConnection;
  const connection = new Connection({ config: own });
  readsConnection(connection.stream);
  return connection;
}
