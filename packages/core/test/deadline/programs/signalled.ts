// A script that awaits one step with a signal, and handles nothing.

import { setTimeout as sleep } from 'node:timers/promises';
import { bulkhead, CallerGoneError, retry, withDeadline } from '../../../src';

const never = () => new Promise<never>(() => {});
const controller = new AbortController();
const step = (ms: number, fn: () => unknown) => withDeadline(ms, fn, { signal: controller.signal });
const abortSoon = (reason: unknown) => void setTimeout(() => controller.abort(reason), 10);

/** Work that the function does not await, and work that it asks for once it has been stopped. */
async function careless() {
  const gate = bulkhead({ name: 'careless' });
  void gate.run(never);
  void withDeadline(60_000, never);
  await sleep(100);
  void gate.run(never);
  await sleep(20);
}

const scripts: Record<string, () => Promise<unknown>> = {
  'times out': () => step(20, never),
  'has no time': () => step(0, never),
  'is aborted': () => (abortSoon(new Error('shutting down')), step(60_000, never)),
  'aborts itself': () => step(60_000, () => (abortSoon(new Error('giving up')), never())),
  'passes on the timeout of a step': () => step(60_000, () => withDeadline(20, never)),
  'passes on the timeout of a call': () =>
    step(80, () => retry(never, { service: 'callee', retryOn: () => false })),
  'wraps such a timeout': () =>
    step(60_000, () =>
      withDeadline(20, never).catch((cause) => Promise.reject(new Error('wrapped', { cause }))),
    ),
  'cleans up first': () => step(20, never).finally(() => sleep(20)),
  'is inside one with none': () => withDeadline(60_000, () => step(20, never)),

  'runs out of time': () => step(20, careless).catch(() => {}),
  'is left by its caller': () => {
    abortSoon(new CallerGoneError());
    return step(60_000, careless).catch(() => {});
  },
  'fails by a call that it also forked': () =>
    step(80, () => {
      const call = retry(never, { service: 'callee', retryOn: () => false });
      void call.then(() => {});
      return call;
    }).catch(() => {}),
  'fails by a call whose fork cleans up first': () =>
    step(80, () => {
      const call = retry(never, { service: 'callee', retryOn: () => false });
      void call.finally(() => sleep(20));
      return call;
    }).catch(() => {}),
  'forks a call in a step within it': () =>
    step(60_000, () =>
      withDeadline(20, () => (void bulkhead({ name: 'forked' }).run(never), never())),
    ).catch(() => {}),
  'has a signalled step within it': () =>
    step(20, () => {
      void withDeadline(60_000, never, { signal: new AbortController().signal });
      void withDeadline(5, never, { signal: new AbortController().signal });
      return never();
    }).catch(() => {}),
};

void scripts[process.argv[2]!]!();
