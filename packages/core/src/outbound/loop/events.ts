// What the events of a call say of how it has failed.

import type { ServedRequest } from '../../deadline/served-request';
import type { CalleeAccount, FailureFacts } from '../../support/event-types';
import { codeOf, type Failure } from '../rules/failure';

export function failureFacts(failure: Failure | undefined): FailureFacts {
  return { status: failure?.status, code: failure && codeOf(failure) };
}

/** When a callee's own limit runs out, our request may never expire, and this is its only event. */
export function factsAtEnd(
  request: ServedRequest | undefined,
  failure: Failure | undefined,
): FailureFacts & CalleeAccount {
  const spent = failure?.status === 504 ? request?.spent : undefined;
  const account = spent && { spent: spent.list(), calleeLimit: spent.calleeLimit };
  return { ...failureFacts(failure), ...account };
}
