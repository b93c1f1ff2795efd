import type http from 'node:http';
import type https from 'node:https';
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { withoutDeadline } from '../deadline/context';
import { toNonZeroTimeout } from './node-timers';
import { limitOpening, limitResponseHeader } from './phase-limits';
import { bindToDeadline, withoutRedirectHooks } from './pool-context';

export interface AgentLimits {
  readonly connectMs: number;
  readonly tlsMs: number;
  readonly responseHeaderMs: number;
  readonly idleMs: number;
}

type OnOpen = (error: Error | null, socket: Socket) => void;

/** The members of Node's agents that a subclass works with. Node's types leave out some. */
interface AgentHooks {
  readonly protocol: string;
  readonly options: { timeout?: number };
  addRequest(req: http.ClientRequest, options: object): void;
  createConnection(options: object, onOpen?: OnOpen): Socket;
  keepSocketAlive(socket: Socket): boolean;
  reuseSocket(socket: Socket, req: http.ClientRequest): void;
}

/**
 * An instance of `http.Agent` or `https.Agent` that applies the limits.
 *
 * A socket outlives the request that opened it, and would inherit that request's deadline and keep
 * it in memory. So all that touches the pool runs with no deadline, and each request takes its own
 * along.
 */
export function limitedAgent<Agent extends http.Agent>(
  Base: new (options: https.AgentOptions) => Agent,
  agentOptions: https.AgentOptions,
  { connectMs, tlsMs, responseHeaderMs, idleMs }: AgentLimits,
): Agent {
  class LimitedAgent extends (Base as unknown as new (options: object) => AgentHooks) {
    override addRequest(req: http.ClientRequest, options: object): void {
      bindToDeadline(req);
      if (responseHeaderMs !== Infinity) limitResponseHeader(req, responseHeaderMs);
      withoutDeadline(() => super.addRequest(req, withoutRedirectHooks(options)));
    }

    override createConnection(options: object, onOpen?: OnOpen): Socket {
      // With `proxyEnv`, the socket is the proxy's, and only the callback says that TLS is up.
      const socket = withoutDeadline(() =>
        super.createConnection(options, (error, opened) => {
          liftLimits();
          onOpen?.(error, opened);
        }),
      );
      // Node holds the callback, and through it the first request, for the life of a TLS socket.
      socket.once('free', () => (onOpen = undefined));
      const secure = this.protocol === 'https:' || socket instanceof TLSSocket;
      const liftLimits = limitOpening(socket, connectMs, secure ? tlsMs : undefined);
      return socket;
    }

    /**
     * Node takes the idle limit from `options.timeout`, and lowers it to the server's hint. Left
     * there, it would time requests in flight as well.
     */
    override keepSocketAlive(socket: Socket): boolean {
      const { timeout } = this.options;
      this.options.timeout = toNonZeroTimeout(idleMs);
      // A timer of the same length, set by the request, would be kept with its deadline.
      socket.setTimeout(0);
      const keep = withoutDeadline(() => super.keepSocketAlive(socket));
      this.options.timeout = timeout;
      return keep;
    }

    override reuseSocket(socket: Socket, req: http.ClientRequest): void {
      super.reuseSocket(socket, req);
      socket.setTimeout(this.options.timeout ?? 0);
    }
  }
  return new LimitedAgent(agentOptions) as unknown as Agent;
}
