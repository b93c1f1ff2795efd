import { expect, jest, test } from '@jest/globals';
import { RetryBudget } from 'timebound';
import { deadlineFetch } from 'timebound/fetch';

test('gives up on a callee that answers 500', async () => {
  jest.useFakeTimers();
  const callee = jest.spyOn(globalThis, 'fetch');
  callee.mockImplementation(async () => new Response(null, { status: 500 }));
  const send = deadlineFetch({ budget: new RetryBudget() });

  const reply = send('http://stock.test/items');
  await jest.advanceTimersByTimeAsync(1000);

  expect((await reply).status).toBe(500);
  expect(callee).toHaveBeenCalledTimes(3);
});
