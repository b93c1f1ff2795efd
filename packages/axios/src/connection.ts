// What is known of the connection of an attempt that got no response.

import type { Agent, ClientRequest } from 'node:http';
import type { AxiosError } from 'axios';
import { type Failure, observeUndici, type SocketPool } from '../../core/src/outbound';
import type { AttemptConfig } from './attempt-config';
import { urlOf } from './url';

export type ConnectionFacts = Pick<Failure, 'direct' | 'reusedFrom'>;

type NodeRequest = ClientRequest & { agent?: Partial<Agent> };

export function httpConnection(
  { request }: Partial<AxiosError>,
  sent: AttemptConfig,
): ConnectionFacts {
  // follow-redirects wraps Node's request.
  const wrapper = request as (NodeRequest & { _currentRequest?: NodeRequest }) | undefined;
  const req = wrapper?._currentRequest ?? wrapper;
  return {
    // A custom transport may follow redirects without calling our hook.
    direct: !sent.redirected && !sent.transport,
    reusedFrom: req?.reusedSocket ? poolOf(req, urlOf(sent)) : undefined,
  };
}

export function fetchConnection(error: Partial<AxiosError>): ConnectionFacts {
  const { url = '', method = '' } = (error.request ?? {}) as Partial<Request>;
  return observeUndici().explain(error, method.toUpperCase(), URL.parse(url) ?? undefined);
}

function poolOf(
  { agent, host: hostname }: NodeRequest,
  url: URL | undefined,
): SocketPool | undefined {
  if (!agent) return undefined;
  // An agent's name for a pool begins with host and port. Those of a proxy are not the URL's.
  const host = `${hostname}:${hostname === url?.hostname && url.port ? `${url.port}:` : ''}`;
  const closeIdle = (): void => {
    for (const [name, sockets] of Object.entries(agent.freeSockets ?? {})) {
      if (name.startsWith(host)) sockets?.forEach((socket) => socket.destroy());
    }
  };
  return { owner: agent, host, closeIdle };
}
