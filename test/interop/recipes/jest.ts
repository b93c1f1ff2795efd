import { expect, jest, test } from '@jest/globals';
import { withDeadline } from 'timebound';

const handler = () => withDeadline(300, () => new Promise(() => {})).catch(() => 'fallback');

test('falls back in time', async () => {
  jest.useFakeTimers();
  const reply = withDeadline(1000, handler);
  await jest.advanceTimersByTimeAsync(300);
  expect(await reply).toBe('fallback');
});
