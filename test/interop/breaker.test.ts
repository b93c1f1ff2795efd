import type { RequestListener } from 'node:http';
import { circuitBreaker, CircuitState, ConsecutiveBreaker, handleWhen } from 'cockatiel';
import {
  afterTest,
  deadOrigin,
  failureOf,
  never,
  serve,
  until,
} from '../../packages/core/test/support/servers';
import { service, within } from './support/service';

/** As many failures as open the recipe's breaker. */
const THRESHOLD = 5;

const times = <T>(fn: () => Promise<T>) => Promise.all(Array.from({ length: THRESHOLD }, fn));

type Recipe = typeof import('./recipes/breaker');

const BREAKERS = {
  opossum: ({ breaker }: Recipe) => ({
    get: (url: string) => breaker.fire(url),
    isOpen: () => breaker.opened,
  }),
  cockatiel({ breaker: opossum, isCalleesFault }: Recipe) {
    const breaker = circuitBreaker(handleWhen(isCalleesFault), {
      breaker: new ConsecutiveBreaker(THRESHOLD),
      halfOpenAfter: 10_000,
    });
    return {
      get: (url: string) => breaker.execute(() => (opossum as any).action(url)),
      isOpen: () => breaker.state === CircuitState.Open,
    };
  },
};

describe.each(Object.entries(BREAKERS))('%s', (_library, breakerOf) => {
  /** A service that calls `callee` through a fresh copy of the recipe. */
  async function guarded(callee: string, options = {}) {
    let recipe!: Recipe;
    jest.isolateModules(() => (recipe = require('./recipes/breaker')));
    afterTest(() => recipe.breaker.shutdown());
    const { get, isOpen } = breakerOf(recipe);
    let ended = 0;
    // Without admission, each request reaches the handler however little time it has.
    const origin = await service(
      async (_req, res) => {
        await get(callee).finally(() => ended++);
        res.end();
      },
      { admission: false, ...options },
    );
    const stateAfterCalls = async () => {
      await until(() => ended === THRESHOLD);
      return isOpen() ? 'open' : 'closed';
    };
    return { origin, get, stateAfterCalls };
  }

  describe('stays closed', () => {
    test.each([
      ['a callee that ignores it', () => serve(never)],
      ['a callee that answers 504 for it', () => service(never)],
      [
        'a callee whose own callee answers 504 for it',
        async () => (await guarded(await service(never))).origin,
      ],
    ])("on a caller's short deadline and %s", async (_name, callee) => {
      const { origin, stateAfterCalls } = await guarded(await callee());

      const replies = await times(() => fetch(origin, within(400)));

      expect(replies.map(({ status }) => status)).toEqual(Array(THRESHOLD).fill(504));
      expect(await stateAfterCalls()).toBe('closed');
    });

    test('when calls are refused for lack of time', async () => {
      const { origin, stateAfterCalls } = await guarded(await serve(never));

      await times(() => fetch(origin, within(49)));

      expect(await stateAfterCalls()).toBe('closed');
    });

    test('when callers hang up', async () => {
      const user = new AbortController();
      let calls = 0;
      const callee = await serve(() => ++calls === THRESHOLD && user.abort());
      const { origin, stateAfterCalls } = await guarded(callee, { cancelOnDisconnect: true });

      await times(() => failureOf(fetch(origin, { signal: user.signal })));

      expect(await stateAfterCalls()).toBe('closed');
    });

    test('on a 404', async () => {
      const { origin, stateAfterCalls } = await guarded(await serve(answer(404)));

      await times(() => fetch(origin));

      expect(await stateAfterCalls()).toBe('closed');
    });
  });

  test.each([
    ['hangs', () => serve(never)],
    ['uses up the time that it is given', () => service(never)],
    ['answers 503', () => serve(answer(503))],
    ['is down', deadOrigin],
  ])('opens when the callee %s', async (_name, start) => {
    const callee = await start();
    const { origin, get, stateAfterCalls } = await guarded(callee);

    await times(() => fetch(origin, within(5000)));

    expect(await stateAfterCalls()).toBe('open');
    await expect(get(callee)).rejects.toThrow(/breaker is open/i);
  });
});

function answer(status: number): RequestListener {
  return (_req, res) => res.writeHead(status).end();
}
