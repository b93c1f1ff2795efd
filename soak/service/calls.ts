import axios from 'axios';
import { createAgents } from 'timebound';
import { deadlineInterceptor } from 'timebound/axios';
import { deadlineFetch } from 'timebound/fetch';
import { type Client, UNAWAITED_TIMEOUT_MS } from '../plan';
import { CALL_HEADER, LEFT_HEADER } from '../protocol';
import { note, setup } from './record';
import type { Visit } from './visit';

interface SendOptions {
  readonly method: string;
  readonly signal?: AbortSignal;
  readonly deadline?: { readonly hedgeAfterMs?: number; readonly timeoutMs?: number };
  readonly headers?: Record<string, string>;
}

/** Given to every call and never aborted, as a service's shutdown signal would be. */
export const { signal } = new AbortController();
export const agents = createAgents();

const api = axios.create({ ...agents, proxy: false });
api.interceptors.request.use(deadlineInterceptor());
const FETCHES = { fetch: deadlineFetch(), plain: fetch };
let calls = 0;

/** Passes the request on, if there is a next service, and reads its whole reply. */
export async function callNext(visit: Visit): Promise<void> {
  const { plan, step } = visit;
  if (setup.nextPort === undefined) return;
  note(`call by ${step.client}`);
  await send(step.client, `http://127.0.0.1:${setup.nextPort}/${plan.id}`, {
    method: plan.method,
    signal,
    deadline: {
      ...(step.hedged && { hedgeAfterMs: 20 }),
      ...(step.act === 'unawaitedCall' && { timeoutMs: UNAWAITED_TIMEOUT_MS }),
    },
    headers: {
      'content-type': 'text/plain',
      [CALL_HEADER]: String(calls++),
      [LEFT_HEADER]: String(visit.mostMsLeft()),
    },
  });
}

/** A read that takes `ms`, or a write if `write` names one. */
export function callStore(client: Client, ms: number, write = ''): Promise<void> {
  const url = `http://127.0.0.1:${setup.storePort}/?ms=${ms}&${write}`;
  return send(client, url, { method: write ? 'POST' : 'GET' });
}

async function send(client: Client, url: string, options: SendOptions): Promise<void> {
  const body = options.method === 'POST' ? 'order=1' : undefined;
  if (client === 'axios') return void (await api.request({ ...options, url, data: body }));
  const response = await FETCHES[client](url, { ...options, body });
  await response.text();
  if (!response.ok) throw Object.assign(new Error('The call failed'), { status: response.status });
}
