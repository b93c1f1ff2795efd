import { promiseHooks } from 'node:v8';
import { withDeadline } from '../../src';
import { afterTest, never, until } from '../support/servers';
import { inRequest } from '../support/work';

test('promise hooks are enabled only while a request with failed work is running', async () => {
  const disableHooks = jest.fn();
  const createHook = jest.spyOn(promiseHooks, 'createHook').mockReturnValue(disableHooks);
  afterTest(() => createHook.mockRestore());

  await inRequest(() => withDeadline(10_000, async () => {}));
  expect(createHook).not.toHaveBeenCalled();

  await inRequest(async () => {
    await withDeadline(1, never).catch(() => {});
    await withDeadline(1, never).catch(() => {});
    expect(createHook).toHaveBeenCalledTimes(1);
    expect(disableHooks).not.toHaveBeenCalled();
  });
  await until(() => disableHooks.mock.calls.length === 1);
});
