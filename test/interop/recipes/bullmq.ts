import { type ConnectionOptions, type Job, Worker } from 'bullmq';
import { withDeadline } from 'timebound';

export function startWorker(
  queue: string,
  limitMs: number,
  work: (job: Job) => Promise<unknown>,
  connection: ConnectionOptions,
): Worker {
  return new Worker(
    queue,
    (job, _token, signal) => withDeadline(limitMs, () => work(job), { signal }),
    { connection },
  );
}
