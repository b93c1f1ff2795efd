import { isDeadlineExceeded } from '../../core/src';
import { EXPRESSES, LONG_MS, runOut } from '../../core/test/support/frameworks';
import { serve, until } from '../../core/test/support/servers';
import { visit } from '../../core/test/support/visitors';
import { deadline } from '../src';

const createPassThrough = () => (_req, _res, next) => next();
const createDeadline = () => deadline({ limitMs: LONG_MS });
const getStack = (app) => (app._router ?? app.router).stack;
const setName = (handler, value: string) => Object.defineProperty(handler, 'name', { value });

const NAMES = ['deadline', 'timeboundErrorSink', 'query', 'expressInit', 'mounted_app'];

describe.each(EXPRESSES)('on $name', ({ load }) => {
  /** A copy of Express that no earlier test has patched. */
  function loadCopy() {
    let express;
    jest.isolateModules(() => (express = load()));
    return express;
  }

  describe.each([
    ['without timebound', createPassThrough],
    ['with deadline()', createDeadline],
  ])('%s', (_name, createFirst) => {
    test("layers hold the app's functions during and after requests", async () => {
      const express = loadCopy();
      const snapshots: unknown[][] = [];
      const readHandlers = () => layers.map(({ handle }) => handle);
      const observe = (_req, _res, next) => (snapshots.push(readHandlers()), next());
      const fail = (_req, _res, next) => next(new Error('failed'));
      const observeError = (_error, req, res, next) => observe(req, res, next);
      const router = express.Router().use(observeError, observe);
      router.get('/', observe, fail, observe, observeError, (_req, res) => res.end('ok'));
      const app = express().use(createFirst(), observe, router);
      const layers = [...getStack(app), ...router.stack, ...router.stack[2].route.stack];
      const expected = readHandlers();
      const origin = await serve(app);
      expect([(await visit(origin)).text, (await visit(origin)).text]).toEqual(['ok', 'ok']);
      expect([...snapshots, readHandlers()]).toEqual(Array(9).fill(expected));
    });

    test('a setter of layer.handle is called only for what the app assigns', async () => {
      const express = loadCopy();
      const prototype = Object.getPrototypeOf(express.Router().use(() => {}).stack[0]);
      const set = jest.fn(function (this: any, handler) {
        this.storedHandler = handler;
      });
      Object.defineProperty(prototype, 'handle', {
        get(this: any) {
          return this.storedHandler;
        },
        set,
      });
      const handler = (_req, res) => res.json(layer.handle === handler);
      const app = express().use(createFirst(), handler);
      const layer = getStack(app).at(-1);
      const origin = await serve(app);
      await visit(origin);
      set.mockClear();
      expect((await visit(origin)).text).toBe('true');
      layer.handle = (_req, res) => res.end('replaced');
      expect([(await visit(origin)).text, set.mock.calls.length]).toEqual(['replaced', 1]);
    });
  });

  const express = load();

  test('the rejection of a handler that replaces another reaches the error handlers', async () => {
    const app = express().use(createDeadline(), (_req, res) => res.end('first'));
    const layer = getStack(app).at(-1);
    const origin = await serve(app.use((error, _req, res, _next) => res.end(error.message)));
    expect((await visit(origin)).text).toBe('first');
    layer.handle = () => Promise.reject(new Error('second'));
    expect((await visit(origin)).text).toBe('second');
  });

  describe.each(NAMES)("the app's own middleware named %s", (name) => {
    test('has its error handlers called for a request that is refused on arrival', async () => {
      const errors: unknown[] = [];
      const app = express().use(setName(createPassThrough(), name), createDeadline());
      app.use((error, _req, _res, _next) => errors.push(error));
      expect((await visit(await serve(app), { headers: { 'X-Timeout-Ms': 0 } })).status).toBe(504);
      await until(() => errors.length > 0);
      expect(errors.map(isDeadlineExceeded)).toEqual([true]);
    });

    test('has its rejection passed to the error handlers', async () => {
      const reject = setName(() => Promise.reject(new Error('failed')), name);
      const app = express().use(createDeadline(), reject);
      app.use((error, _req, res, _next) => res.end(error.message));
      expect((await visit(await serve(app))).text).toBe('failed');
    });

    test('does not let a deadline error reach the final handler', async () => {
      const finalHandler = jest.fn();
      let hasPassedOn = false;
      const expire = async (req, res, next) => {
        await runOut({ req, res });
        next(req.deadline.signal.reason);
        // Express calls the final handler from an immediate.
        setImmediate(() => (hasPassedOn = true));
      };
      const app = express().use(createDeadline(), setName(expire, name));
      expect((await visit(await serve((req, res) => app(req, res, finalHandler)))).status).toBe(
        504,
      );
      await until(() => hasPassedOn);
      expect(finalHandler).not.toHaveBeenCalled();
    });
  });
});
