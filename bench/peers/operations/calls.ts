// A GET that succeeds, made for a request, through the whole of the client down to a socket in memory.

import { Agent } from 'node:http';
import type { Socket } from 'node:net';
import type { CreateAxiosDefaults } from 'axios';
import { memoryCallee } from '../../lib/in-memory';
import { outboundLimit } from '../hand-written';
import type { OutboundPeer } from '../outbound';
import { type Batch, CALL_LIMIT_MS, inRequest, inTurn, type Operation } from './operation';

const ORIGIN = 'http://127.0.0.1';

function axiosWith(perTurn: number, config: CreateAxiosDefaults): Operation {
  return {
    perTurn,
    async prepare(peer): Promise<Batch> {
      const { clientFor } = await import('../outbound.js');
      const get = clientFor(peer as OutboundPeer, { baseURL: ORIGIN, ...config });
      return inRequest(
        peer,
        inTurn(() => get('/items')),
        CALL_LIMIT_MS,
      );
    },
  };
}

export const axiosCall = axiosWith(16, {
  httpAgent: Object.assign(new Agent({ keepAlive: true }), { createConnection: memoryCallee }),
});

/** Only axios's own layers, with no HTTP beneath them. */
export const stubbedAxiosCall = axiosWith(32, {
  adapter: (config) =>
    Promise.resolve({ data: '', status: 200, statusText: 'OK', headers: {}, config }),
});

export const fetchCall: Operation = {
  perTurn: 16,
  async prepare(peer): Promise<Batch> {
    const undici = await import('undici');
    const { deadlineFetch } = await import('timebound/fetch');
    undici.setGlobalDispatcher(
      new undici.Agent({
        connect: (_options, done): void =>
          void setImmediate(done as Connected, null, memoryCallee()),
      }),
    );
    const send = peer === 'timebound' ? deadlineFetch() : peer === 'bare' ? fetch : handWritten;
    return inRequest(
      peer,
      inTurn(async () => (await send(`${ORIGIN}/items`)).text()),
      CALL_LIMIT_MS,
    );
  },
};

type Connected = (error: null, socket: Pick<Socket, 'destroyed'>) => void;

/** It does not retry. */
function handWritten(url: string): Promise<Response> {
  const limit = outboundLimit();
  return fetch(url, limit && { headers: { 'X-Timeout-Ms': limit.header }, signal: limit.signal });
}
