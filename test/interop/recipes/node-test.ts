import { rejects } from 'node:assert';
import { test } from 'node:test';
import { isDeadlineExceeded, withDeadline } from 'timebound';

test('gives up in time', async (t) => {
  t.mock.timers.enable();
  t.mock.method(performance, 'now', Date.now);
  const reply = withDeadline(1000, () => new Promise(() => {}));
  t.mock.timers.tick(1000);
  await rejects(reply, isDeadlineExceeded);
});
