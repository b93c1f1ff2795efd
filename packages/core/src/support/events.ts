import { channel } from 'node:diagnostics_channel';
import type { LimitKind, TimeboundEvent } from './event-types';
import { checkValue, FUNCTION } from './options';
import { warnOnce } from './warn';

/** A typed diagnostics channel. Check `hasSubscribers` before building a message. */
export interface Topic<Message> {
  readonly hasSubscribers: boolean;
  publish(message: Message): void;
  subscribe(listener: (message: unknown) => void): void;
  unsubscribe(listener: (message: unknown) => void): void;
}

/** Any event that holds `Facts`, without them: its publisher adds those. */
export type OwnPart<Facts, Event = TimeboundEvent> = Event extends Facts
  ? Omit<Event, keyof Facts>
  : never;

/** A request has reached `deadline()`. It feeds a histogram, and is no event: most are healthy. */
export interface Arrival {
  readonly method: string;
  readonly limit: 'local' | 'caller';
  readonly remainingMs: number;
}

/** A handler has ended, in time or not. Like an arrival, it feeds a histogram and is no event. */
export interface Completion {
  readonly method: string;
  readonly route: string | undefined;
  /** The limit that the request was held to, or would have been under `enforce: false`. */
  readonly limit: LimitKind;
  readonly limitMs: number;
  /** The time since the request arrived, which may be more than `limitMs`. */
  readonly elapsedMs: number;
}

export const events: Topic<TimeboundEvent> = channel('timebound');
export const arrivals: Topic<Arrival> = channel('timebound.arrival');
export const completions: Topic<Completion> = channel('timebound.completion');

/** Subscribes a listener whose faults reach nobody: Node would raise them as uncaught. */
export function listen<Message>(
  topic: Topic<Message>,
  listener: (message: Message) => unknown,
): () => void {
  const warn = (error: unknown): void => warnOnce(listener, 'an event listener threw', error);
  const guarded = (message: unknown): void => {
    try {
      const result = listener(message as Message);
      if (result !== undefined) Promise.resolve(result).catch(warn);
    } catch (error) {
      warn(error);
    }
  };
  topic.subscribe(guarded);
  return () => topic.unsubscribe(guarded);
}

/**
 * Calls `listener` with every event, synchronously and in the async context of the request or call
 * that it is about. A listener that throws harms nothing.
 *
 * @returns A function that unsubscribes.
 * @example
 * onEvent((event) => log.warn(event));
 */
export function onEvent(listener: (event: TimeboundEvent) => unknown): () => void {
  checkValue('onEvent()', 'listener', listener, FUNCTION);
  return listen(events, listener);
}
