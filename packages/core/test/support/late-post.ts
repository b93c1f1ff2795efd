// One request that passes its deadline and then sends a POST. It needs no Jest globals, so child
// processes use it too.

import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { setImmediate as waitForImmediate } from 'node:timers/promises';
import { promisify } from 'node:util';
import { deadlineFetch } from '../../../fetch/src';
import { type DeadlineOptions, isDeadlineExceeded, onEvent } from '../../src';
import { createEntry, deadline } from '../../src/http';
import { ADAPTERS, LONG_MS, type Visit } from './frameworks';

export const SERVER_NAMES = [...ADAPTERS.map(({ name }) => name), 'timebound/http'];

export interface Scenario {
  serverName?: string;
  /** With `false`, the program has no `deadline()` and uses the global fetch: the control. */
  timebound?: boolean;
  method?: string;
  options?: Partial<DeadlineOptions>;
  beforeDeadline?(): unknown;
  afterDeadline?(server: http.Server): unknown;
}

/** The results of `runLatePost`. */
export const CANCELLED = { status: 504, posted: false };
export const CONTROL = { status: 200, posted: true };
export const ASSUMED = { status: 504, posted: true, write: 'assumed' };
export const SEEN = { status: 504, posted: true, write: 'seen' };

type Handler = (visit: Pick<Visit, 'req' | 'res'>) => Promise<string>;

export function createListener(serverName: string, handler: Handler, options?: DeadlineOptions) {
  const app = ADAPTERS.find(({ name }) => name === serverName)?.app();
  if (app) return (options ? app.deadline(options) : app).handle(handler);
  const listener: http.RequestListener = (req, res) =>
    handler({ req, res }).then((body) => res.end(body));
  return options ? deadline(options, listener) : listener;
}

async function listen(server: http.Server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

function closeServer(server: http.Server) {
  if (!server.listening) return;
  server.closeAllConnections();
  return promisify(server.close).call(server);
}

/** @returns The client's status, whether the POST arrived, and `write` of `request.expired`. */
export async function runLatePost(scenario: Scenario) {
  const { serverName = 'timebound/http', timebound = true, method = 'POST' } = scenario;
  const options = { limitMs: LONG_MS, admission: false, ...scenario.options };
  const send = timebound ? deadlineFetch() : fetch;
  const responded = Promise.withResolvers<number | undefined>();
  const handled = Promise.withResolvers<unknown>();
  let posted = false;
  let write: string | undefined;

  const callee = http.createServer((_req, res) => ((posted = true), res.end()));
  const calleeOrigin = await listen(callee);
  const runSteps: Handler = async ({ req, res }) => {
    await scenario.beforeDeadline?.();
    if (timebound) {
      createEntry({ limitMs: 1 })(req, res);
      await responded.promise;
      await waitForImmediate();
    }
    await scenario.afterDeadline?.(server);
    await send(calleeOrigin, { method: 'POST' }).then(
      (response) => response.text(),
      (error) => isDeadlineExceeded(error) || Promise.reject(error),
    );
    return 'done';
  };
  const handler: Handler = (visit) => {
    const result = runSteps(visit);
    result.then(handled.resolve, handled.reject);
    return result;
  };
  const server = http.createServer(
    createListener(serverName, handler, timebound ? options : undefined),
  );
  const unsubscribe = onEvent((event) => {
    if (event instanceof Object && event.type === 'request.expired') write = event.write;
  });
  try {
    http
      .request(await listen(server), { method, agent: false })
      .on('response', (response) => responded.resolve(response.resume().statusCode))
      .on('error', responded.reject)
      .end();
    const [status] = await Promise.all([responded.promise, handled.promise]);
    return { status, posted, write };
  } finally {
    unsubscribe();
    await Promise.all([closeServer(server), closeServer(callee)]);
  }
}
