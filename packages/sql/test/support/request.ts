import { AsyncResource } from 'node:async_hooks';
import type { ServerResponse } from 'node:http';
import { currentDeadline, type Deadline } from '../../../core/src';
import { deadline } from '../../../core/src/http';
import { afterTest, serve } from '../../../core/test/support/servers';
import { begin, type visit } from '../../../core/test/support/visitors';

const LIMIT_MS = 25;

/** The monotonic clock, which a test can hold still and push on. It never goes back. */
const clock = { offsetMs: 0, heldAt: undefined as number | undefined };
const realNow = performance.now.bind(performance);
const now = () => clock.heldAt ?? realNow() + clock.offsetMs;

beforeAll(() => void (performance.now = now));
afterAll(() => void (performance.now = realNow));

function letClockRun(aheadMs = 0) {
  clock.offsetMs = now() + aheadMs - realNow();
  clock.heldAt = undefined;
}

/**
 * A real request that runs out of time when the test says so, which keeps races out of the test: the
 * clock stands still from its arrival until then.
 */
export class TestRequest {
  /** Matches the error of work that a deadline stopped. */
  readonly failure = expect.objectContaining({ code: 'ERR_DEADLINE_EXCEEDED' });
  deadline!: Deadline;
  res!: ServerResponse;
  reply!: ReturnType<typeof visit>;
  /** Has the caller read none of the reply. */
  stopReading!: () => void;
  /** Ends the handler, after which the deadline governs nothing. */
  end!: () => void;
  private context!: AsyncResource;

  /** Resolves once the handler is running. `options` are `deadline()`'s, the method and headers. */
  static async begin({ method = 'GET', headers, ...options }: Record<string, any> = {}) {
    const request = new TestRequest();
    let onBegun!: () => void;
    const begun = new Promise<void>((resolve) => (onBegun = resolve));
    const listener = deadline({ limitMs: LIMIT_MS, ...options }, async (_req, res) => {
      request.deadline = currentDeadline()!;
      request.res = res;
      request.context = new AsyncResource('handler');
      await new Promise<void>((resolve) => ((request.end = resolve), onBegun()));
      res.end();
    });
    const origin = await serve((req, res) => {
      clock.heldAt = now();
      listener(req, res);
    });
    const { req, reply } = begin(origin, { method, headers });
    req.end();
    request.reply = reply;
    request.stopReading = () => void req.socket!.pause();
    await begun;
    afterTest(() => (request.end(), letClockRun()));
    return request;
  }

  /** Runs `fn` as a part of the handler. */
  run<Result>(fn: () => Result): Result {
    return this.context.runInAsyncScope(() => new AsyncResource('step').runInAsyncScope(fn));
  }

  /** Moves the clock on by `ms`, and keeps it still. A timer notices that a moment later. */
  advanceClock(ms: number) {
    clock.heldAt = now() + ms;
  }

  /** The time is up at once. A timer notices that a moment later, and this resolves with the 504. */
  readonly expire = async () => {
    letClockRun(LIMIT_MS + 1);
    return this.reply.then(
      ({ status }) => status,
      () => undefined,
    );
  };
}
