export { type Bulkhead, bulkhead, type BulkheadOptions } from './bulkhead/bulkhead';
export { currentDeadline, markWrite, withoutDeadline } from './deadline/context';
export { Deadline } from './deadline/deadline';
export {
  CallerGoneError,
  DeadlineExceededError,
  isCallerGone,
  isDeadlineExceeded,
} from './deadline/errors';
export { withDeadline, type WithDeadlineOptions } from './deadline/with-deadline';
export * from './support/event-types';
export { onEvent } from './support/events';
export type { Priority } from './support/priority';
export { type BudgetUse, RetryBudget, type RetryBudgetOptions } from './outbound/budget';
export { deadlineHeaders, type DeadlineHeadersOptions } from './outbound/deadline-headers';
export type { BackoffOptions, CallOptions, FailedAttempt, UpcomingRetry } from './outbound/options';
export { retry, type RetryContext, type RetryOptions } from './outbound/retry';
export type { DeadlineOptions, TimeoutReply } from './inbound/options';
export * from './net';
