import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { type Job, Queue, Worker } from 'bullmq';
import { currentDeadline, isDeadlineExceeded, withDeadline } from 'timebound';
import { deadlineFetch } from 'timebound/fetch';
import {
  afterTest,
  failureOf,
  never,
  serve,
  until,
} from '../../packages/core/test/support/servers';
import { startWorker } from './recipes/bullmq';
import { useRedis } from './support/redis';
import { service } from './support/service';

const connection = useRedis();
const send = deadlineFetch();

async function newQueue() {
  const queue = new Queue(randomUUID(), { connection });
  afterTest(() => queue.close());
  await queue.waitUntilReady();
  return queue;
}

async function working(limitMs: number, work: (job: Job) => Promise<unknown>) {
  const queue = await newQueue();
  const worker = startWorker(queue.name, limitMs, work, connection);
  afterTest(() => worker.close());
  await worker.waitUntilReady();
  return { queue, worker };
}

test('a job that runs out of time fails, and its call is aborted', async () => {
  let aborted = false;
  const callee = await serve((_req, res) => res.on('close', () => (aborted = true)));
  const { queue, worker } = await working(1500, () => send(callee));
  const failed = once(worker, 'failed');

  await queue.add('report', {});

  expect(isDeadlineExceeded((await failed)[1])).toBe(true);
  await until(() => aborted);
});

test('each attempt at a job has a deadline of its own', async () => {
  const { queue, worker } = await working(500, async (job) =>
    job.attemptsMade === 0 ? never() : currentDeadline()!.expired,
  );
  const completed = once(worker, 'completed');

  await queue.add('report', {}, { attempts: 2 });

  expect((await completed)[1]).toBe(false);
});

test("BullMQ's own cancellation stops a job's calls", async () => {
  let aborted = false;
  const callee = await serve((_req, res) => {
    res.on('close', () => (aborted = true));
    worker.cancelJob('slow');
  });
  const { queue, worker } = await working(60_000, () => send(callee));
  const failed = once(worker, 'failed');

  await queue.add('report', {}, { jobId: 'slow' });

  await failed;
  await until(() => aborted);
});

test('a job does not inherit the deadline of the request that added it', async () => {
  const callee = await serve((req, res) => res.end(req.headers['x-timeout-ms']));
  const { queue, worker } = await working(120_000, async () => (await send(callee)).text());
  const origin = await service(async (_req, res) => {
    const completed = once(worker, 'completed');
    await queue.add('report', {});
    res.send((await completed)[1]);
  });

  expect(Number(await (await fetch(origin)).text())).toBeGreaterThan(100_000);
});

describe('a call to a callee that takes 31 s', () => {
  /** The clock jumps as the call arrives, and a short deadline makes timebound look at it. */
  async function slowCall() {
    const callee = await serve(async (_req, res) => {
      // Set before the jump, or it would be due after the call's limit, and not move the timer.
      const looked = failureOf(withDeadline(5, never));
      const now = performance.now.bind(performance);
      const clock = jest.spyOn(performance, 'now').mockImplementation(() => now() + 31_000);
      afterTest(() => clock.mockRestore());
      await looked;
      setImmediate(() => res.end());
    });
    return send(callee).then(
      ({ status }) => status,
      ({ limit }) => limit,
    );
  }

  async function outcomeOn(start: (name: string) => Worker) {
    const queue = await newQueue();
    await queue.add('report', {});
    const worker = start(queue.name);
    afterTest(() => worker.close());
    return (await once(worker, 'completed'))[1];
  }

  test('runs into the default limit in a job with no deadline', async () => {
    expect(await outcomeOn((name) => new Worker(name, slowCall, { connection }))).toBe('default');
  });

  test('succeeds in a job that has two minutes', async () => {
    expect(await outcomeOn((name) => startWorker(name, 120_000, slowCall, connection))).toBe(200);
  });
});
