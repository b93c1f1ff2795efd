import { fork } from 'node:child_process';
import { once } from 'node:events';
import http from 'node:http';
import path from 'node:path';
import { afterTest, until } from '../../../packages/core/test/support/servers';
import type { DriverName } from '../programs/drivers';
import { type FrameworkName, FRAMEWORKS as APPS } from '../programs/frameworks';
import type { Script, Setup, Step } from '../programs/service';
import type { Backends } from './backends';

export const FRAMEWORKS = Object.keys(APPS) as FrameworkName[];

/** The limit of a request that is meant to run out of time. Any other has a minute. */
export const SHORT_MS = 100;

export interface Plan {
  framework: FrameworkName;
  /** With `false`, the program is the same but for timebound. */
  timebound: boolean;
  options?: object;
  early?: DriverName[];
}

export type Service = Awaited<ReturnType<typeof launch>>;

async function launch(backends: Backends, { framework, timebound, options, early = [] }: Plan) {
  const setup: Setup = {
    framework,
    // Nearly every request of these services runs out of time, so the door would shed the next.
    options: timebound ? { limitMs: 60_000, admission: false, ...options } : undefined,
    addresses: backends.addresses,
    early,
  };
  const child = fork(path.join(__dirname, '../programs/service.ts'), [JSON.stringify(setup)], {
    execArgv: ['--import', 'tsx'],
    silent: true,
  });
  const exitCode = once(child, 'exit').then(([code]) => code);
  const messages: any[] = [];
  let errors = '';
  let ids = 0;
  child.on('message', (message) => messages.push(message));
  child.stdout!.resume();
  child.stderr!.on('data', (chunk) => (errors += chunk));

  /** Takes the first message that passes `test`, once there is one. */
  async function take(test: (message: any) => unknown) {
    await until(() => {
      if (messages.some(test)) return true;
      if (!child.connected) throw new Error(`The service ended:\n${errors}`);
    }, 15_000);
    return messages.splice(messages.findIndex(test), 1)[0];
  }

  const working = (count = 1) =>
    until(() => messages.filter((message) => message.working).length >= count, 15_000);

  const { port } = await take((message) => message.port);

  /** Resolves once the request's middleware has begun. */
  async function send(method: string, script: Omit<Script, 'id'>, headers = {}) {
    const id = ++ids;
    const url = `http://127.0.0.1:${port}/?${encodeURIComponent(JSON.stringify({ id, ...script }))}`;
    const request = http.request(url, { method, headers, agent: false }).end();
    const status = new Promise<number | undefined>((resolve) => {
      request.on('response', (response) => resolve(response.resume().statusCode));
      request.on('error', () => resolve(undefined));
    });
    await take((message) => message.began === id);
    return {
      status,
      /** 'finished', 'stopped' by a deadline, or the text of any other error. */
      ending: async () => (await take((message) => message.id === id)).ending,
    };
  }

  return {
    exitCode,
    /** A request with plenty of time. */
    send: (method: string, handler: Step[]) => send(method, { middleware: [], handler }),

    /** A request that is about to run out of time. */
    sendShort: (method: string, handler: Step[], middleware: Step[] = []) =>
      send(method, { middleware, handler }, { 'X-Timeout-Ms': SHORT_MS }),

    /** POSTs that come together, with time for all of them to begin before any runs out of it. */
    sendBurst: (handlers: Step[][]) =>
      Promise.all(
        handlers.map((handler) =>
          send('POST', { middleware: [], handler }, { 'X-Timeout-Ms': 1000 }),
        ),
      ),

    /** Takes steps outside any request. */
    async run(...steps: Step[]) {
      child.send(steps);
      await take((message) => message.ran);
    },

    /** Waits until `count` requests are at their `work` step. */
    working,

    /** Then lets them go on. */
    async resume(count = 1) {
      await working(count);
      child.send('resume');
    },

    /** The next event of a type, since the last `forget`. */
    event: async (type: string) => (await take((message) => message.event?.type === type)).event,
    forget: () => void messages.splice(0),

    /** Resolves once the service has called `close()`. */
    async terminate() {
      child.kill('SIGTERM');
      await take((message) => message.closing);
    },

    kill: () => (child.kill('SIGKILL'), exitCode),
  };
}

/** Runs a service until the test ends. */
export async function startService(backends: Backends, plan: Plan) {
  const service = await launch(backends, plan);
  afterTest(service.kill);
  return service;
}

/** Runs one service for the tests of a `describe`. */
export function useService(backends: Backends, plan: Plan) {
  const service = {} as Service;
  beforeAll(async () => void Object.assign(service, await launch(backends, plan)));
  beforeEach(() => service.forget());
  afterAll(() => service.kill?.());
  return service;
}
