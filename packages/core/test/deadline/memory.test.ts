import { AsyncResource } from 'node:async_hooks';
import { bulkhead, currentDeadline, withDeadline } from '../../src';
import { deadline } from '../../src/http';
import { collectUntil } from '../support/memory';
import { serve, sleep } from '../support/servers';
import { visit } from '../support/visitors';

const jobs = bulkhead({ name: 'jobs' });

test.each<[string, (work: () => object) => Promise<object>]>([
  ['step', (work) => withDeadline(60_000, work)],
  ['bulkhead job', (work) => jobs.run(work)],
])('a long job keeps nothing of a %s that has ended', (_name, run) =>
  withDeadline(60_000, async () => {
    const once = async () => new WeakRef(await run(() => ({})));
    const results = await Promise.all([once(), once(), once()]);
    await collectUntil(() => results.every((result) => !result.deref()));
  }),
);

test('a long job does not keep the deadline of a step that has ended', () =>
  withDeadline(60_000, async () => {
    const inner = await withDeadline(60_000, (step) => new WeakRef(step));
    await collectUntil(() => !inner.deref());
  }));

test('a long job keeps nothing of a bulkhead job that outlived its step', () =>
  withDeadline(60_000, async () => {
    const leave = async () => {
      const [job] = await withDeadline(60_000, () => [jobs.run(() => sleep(1).then(() => ({})))]);
      return new WeakRef(await job!);
    };
    const results = await Promise.all([leave(), leave(), leave()]);
    await collectUntil(() => results.every((result) => !result.deref()));
  }));

test("a poller that was started in a request does not keep that request's objects", async () => {
  let poll!: () => unknown;
  let request!: WeakRef<object>;
  const start = () => void (poll = AsyncResource.bind(currentDeadline));
  const listener = deadline({ limitMs: 60_000 }, (req, res) => {
    request = new WeakRef(req);
    start();
    res.end();
  });
  await visit(await serve(listener), { agent: false });
  await collectUntil(() => !request.deref());
  expect(poll()).toBeUndefined();
});
