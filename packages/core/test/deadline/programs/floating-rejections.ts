// Serves one request for each case and server in its arguments, and prints where the TypeError of each
// was reported. With `no listener`, an unhandled rejection ends the process.

import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import axios from 'axios';
import { deadlineInterceptor } from '../../../../axios/src';
import { deadlineFetch } from '../../../../fetch/src';
import { bulkhead, onEvent, withDeadline } from '../../../src';
import { LONG_MS } from '../../support/frameworks';
import { createListener } from '../../support/late-post';

export interface RejectionPlan {
  serverNames: string[];
  caseNames: CaseName[];
  timebound: boolean;
  hasListener: boolean;
}

export type CaseName = keyof typeof CASES;

const plan: RejectionPlan = JSON.parse(process.argv[2]!);
const client = axios.create({ proxy: false });
client.interceptors.request.use(deadlineInterceptor());
let silentOrigin: string;
let onReported: (destination: string) => void;

const hang = () => new Promise<never>(() => {});
const ignoreError = () => {};
const readStatus = (error: any) => error.response.status;
const throwUnrelated = () => readStatus({});

function runStep(): Promise<never> {
  if (plan.timebound) return withDeadline(5, hang);
  return sleep(5).then(() => Promise.reject(new Error('timed out')));
}

const CASES = {
  async 'unrelated: started after the catch'() {
    await runStep().catch(ignoreError);
    void Promise.resolve().then(throwUnrelated);
  },
  async 'unrelated: rejected in the catch block'() {
    try {
      await runStep();
    } catch {
      void Promise.reject(new TypeError('unrelated'));
    }
  },
  async 'unrelated: started after the catch, and rejected later'() {
    await runStep().catch(ignoreError);
    void sleep(5).then(throwUnrelated);
  },
  async 'unrelated: started before the step'() {
    const { promise, resolve } = Promise.withResolvers();
    void promise.then(throwUnrelated);
    await runStep().catch(ignoreError);
    // Two immediates, so that the rejection is in a later turn than the failure.
    setImmediate(() => setImmediate(resolve));
  },

  'related: a step': () => void runStep().catch(readStatus),
  'related: a step with no time': () => void withDeadline(0, hang).catch(readStatus),
  'related: axios': () =>
    void client.get(silentOrigin, { deadline: { timeoutMs: 20 } }).catch((error) => {
      readStatus(error);
    }),
  'related: fetch': () =>
    void deadlineFetch()(silentOrigin, { deadline: { timeoutMs: 20 } }).catch(readStatus),
  'related: the last of many queued jobs'() {
    const queue = bulkhead({ name: 'jobs', max: 1 });
    void withDeadline(50, () => {
      for (let index = 0; index < 4500; index++) queue.run(hang).catch(ignoreError);
      queue.run(hang).catch(readStatus);
      return hang();
    }).catch(ignoreError);
  },
  'related: a handler that awaits first': () =>
    void runStep().catch(async (error) => {
      await sleep(5);
      readStatus(error);
    }),
  'related: an error that is wrapped after a clean-up'() {
    const runTransaction = async () => {
      try {
        await runStep();
      } catch (cause) {
        await sleep(5);
        await sleep(5);
        throw new Error('rolled back', { cause });
      }
    };
    void runTransaction().catch(readStatus);
  },
  async 'related: a handler that is attached after the failure'() {
    const step = runStep();
    await step.catch(ignoreError);
    setTimeout(() => step.catch(readStatus), 5);
  },
  async 'related: a catch block that awaits after the failure'() {
    const step = runStep();
    const { promise, resolve } = Promise.withResolvers();
    step.catch(() => setTimeout(resolve, 5));
    void (async () => {
      await promise;
      try {
        await step;
      } catch (error) {
        readStatus(error);
      }
    })();
  },
};

async function listen(listener: http.RequestListener) {
  const server = http.createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

async function main() {
  silentOrigin = await listen(() => {});
  if (plan.hasListener) process.on('unhandledRejection', () => onReported('listener'));
  onEvent(({ type }) => type === 'rejection.unhandled' && onReported('event'));
  const results: Record<string, string[]> = {};
  for (const serverName of plan.serverNames) {
    const handler = async ({ req }: { req: http.IncomingMessage }) => {
      const reported = new Promise<string>((resolve) => (onReported = resolve));
      await CASES[decodeURIComponent(req.url!.slice(1)) as CaseName]();
      return reported;
    };
    const options = plan.timebound ? { limitMs: LONG_MS } : undefined;
    const origin = await listen(createListener(serverName, handler, options));
    for (const caseName of plan.caseNames) {
      const response = await fetch(`${origin}/${encodeURIComponent(caseName)}`);
      (results[caseName] ??= []).push(await response.text());
    }
  }
  process.stdout.write(`${JSON.stringify(results)}\n`, () => process.exit(0));
}

void main();
