// Which of the errors that escape a handler are answered by timebound, and which by the service.

import { DeadlineExceededError, type DeadlineOptions, withDeadline } from '../../src';
import { client } from '../support/backend';
import { ADAPTERS, KOAS, LONG_MS, runOut, setLimit, type Visit } from '../support/frameworks';
import { block, deadOrigin, failureOf, never, recordEvents, serve } from '../support/servers';
import { visit } from '../support/visitors';

/** A call that is refused for lack of time, while the request still has some. */
const refusedCall = async () => client.get(await deadOrigin(), { deadline: { marginMs: LONG_MS } });

/** The error with which `work` fails in another request, as a shared promise would pass it on. */
async function sharedFailure(work: (visit: Visit) => Promise<unknown>) {
  let failure!: Promise<Error>;
  const other = ADAPTERS[0].app().deadline({ limitMs: LONG_MS });
  await visit(await serve(other.handle((one) => (failure = failureOf(work(one))).then(String))));
  return failure;
}

const outOfTime = (visit: Visit) => runOut(visit).then(() => withDeadline(LONG_MS, never));

describe.each(ADAPTERS)('behind a catch-all on $name', ({ app }) => {
  async function replyTo(handler: (visit: Visit) => unknown, options?: Partial<DeadlineOptions>) {
    const built = app().deadline({ limitMs: LONG_MS, ...options });
    return visit(await serve(built.catchAll().handle(handler)));
  }

  test("a bug is the service's to answer, even after a call has run out of time", async () => {
    const reply = await replyTo(() => refusedCall().catch(() => JSON.parse('{')));
    expect(reply).toMatchObject({ status: 500, text: 'caught' });
  });

  test("a deadline error of the handler's own making gets the 504 once the time is up", async () => {
    const reply = await replyTo(async (visit) => {
      setLimit(visit, 1);
      block(2);
      throw new DeadlineExceededError();
    });
    expect(reply.status).toBe(504);
  });

  test("another request's deadline error gets a 504 if this one's time is up too", async () => {
    const error = await sharedFailure(outOfTime);
    const reply = await replyTo(async (visit) => {
      setLimit(visit, 1);
      block(2);
      throw error;
    });
    expect(reply.status).toBe(504);
  });

  test("another request's deadline error is the service's under enforce: false", async () => {
    const error = await sharedFailure(outOfTime);
    const reply = await replyTo(() => Promise.reject(error), { enforce: false });
    expect(reply).toMatchObject({ status: 500, text: 'caught' });
  });

  test("a shared step that has met its own limit is the service's", async () => {
    const error = await sharedFailure(() => withDeadline(1, never));
    const reply = await replyTo(() => Promise.reject(error));
    expect(reply).toMatchObject({ status: 500, text: 'caught' });
  });
});

test.each(ADAPTERS)('on $name, no 504 follows a response that has begun', async ({ app }) => {
  const error = await sharedFailure(outOfTime);
  const events = recordEvents();
  const built = app().deadline({ limitMs: LONG_MS });
  const listener = built.handle(async ({ res }) => {
    await new Promise((written) => res.write('part', written));
    setImmediate(() => res.end());
    throw error;
  });
  expect(await visit(await serve(listener))).toMatchObject({ status: 200, text: 'part' });
  expect(events.filter(({ type }) => type === 'request.foreignDeadline')).toEqual([]);
});

describe.each(KOAS)("on $name, a catch-all's", ({ app }) => {
  async function replyTo(status: number, handler: () => unknown) {
    const built = app().deadline({ limitMs: LONG_MS });
    built.native.use((ctx, next) =>
      next().catch(() => Object.assign(ctx, { status, body: 'ours' })),
    );
    return visit(await serve(built.handle(handler)));
  }

  test("504 is kept for the request's own time", async () => {
    expect(await replyTo(504, refusedCall)).toMatchObject({ status: 504, text: 'ours' });
  });

  test.each([
    [504, 503],
    [502, 502],
  ])("%d for another request's deadline error is sent as a %d", async (status, sent) => {
    const error = await sharedFailure(outOfTime);
    expect((await replyTo(status, () => Promise.reject(error))).status).toBe(sent);
  });
});
