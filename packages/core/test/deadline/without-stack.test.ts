import { withoutStack } from '../../src/deadline/errors';

test('withoutStack restores Error.stackTraceLimit if its callback throws', () => {
  const { stackTraceLimit } = Error;
  const throwError = (): Error => {
    throw new RangeError('no error was created');
  };
  expect(() => withoutStack(throwError)).toThrow(RangeError);
  expect(Error.stackTraceLimit).toBe(stackTraceLimit);
});
