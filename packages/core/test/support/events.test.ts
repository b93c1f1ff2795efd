import { onEvent } from '../../src';
import { events } from '../../src/support/events';
import { recordEvents, until } from './servers';

const event = { type: 'rejection.unhandled', error: new Error('any') } as const;

test('a listener hears events until it unsubscribes', () => {
  const listener = jest.fn();
  const unsubscribe = onEvent(listener);
  events.publish(event);
  unsubscribe();
  events.publish(event);
  expect(listener.mock.calls).toEqual([[event]]);
  expect(events.hasSubscribers).toBe(false);
});

test.each([
  ['throws', () => JSON.parse('{')],
  ['rejects', () => Promise.reject(null)],
])('a listener that %s is warned of once, and harms no other', async (_name, listener) => {
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
  const unsubscribe = onEvent(listener);
  const heard = recordEvents();
  events.publish(event);
  events.publish(event);
  await until(() => warn.mock.calls.length);
  unsubscribe();
  expect([heard.length, warn.mock.calls.length]).toEqual([2, 1]);
  warn.mockRestore();
});

test('a listener must be a function', () => {
  expect(() => onEvent('log' as any)).toThrow("listener must be a function, got 'log'");
});
