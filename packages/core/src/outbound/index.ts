// What an outbound adapter builds on.
//
//   loop/    one call and its attempts: the timers, the aborts and the events
//   http/    headers, bodies and connections
//   rules/   the decisions, as pure functions

export { isDeadlineExceeded } from '../deadline/errors';
export { originOfUrl } from '../spent/origin';
export { processWide, sharedKey } from '../support/process-wide';
export type { ResponseHeaders } from '../wire/markers';
export { asOpenBody, closeStream, isReplayable, type OpenBody } from './http/bodies';
export type { Stamp } from './http/stamp';
export { observeUndici } from './http/undici';
export { Call } from './loop/call';
export type { CallOptions } from './options';
export {
  type Failure,
  isFailureStatus,
  type SocketPool,
  unanswered,
  withCause,
} from './rules/failure';
export { isIdempotencyKey } from './rules/repeats';
export { type CallSettings, callSettings } from './settings';
export { type Sending, type Settled, Transport, UNKNOWN_ORIGIN } from './transport';
