// A deadline governs for as long as a handler's promise is pending, and Express keeps that promise to
// itself. So timebound calls each handler on Express's behalf.

import { types } from 'node:util';
import { type Lifecycle, lifecycleOf } from '../../core/src/http';
import type { Handler, Next, Req } from './internals';

/** Calls `handle` with the arguments that Express gave, and reports its promise to the request. */
export type Invoke = (handle: Handler, args: unknown[]) => unknown;

export function invokeOnExpress5(handle: Handler, args: unknown[]): unknown {
  const result = handle(...args);
  const req = args.at(-3) as Req | undefined;
  if (result && req) lifecycleOf(req)?.follow(result);
  return result;
}

export function invokeOnExpress4(handle: Handler, args: unknown[]): unknown {
  const lifecycle = lifecycleOf(Object(args.at(-3)) as Req);
  return lifecycle ? callAsOnExpress5(lifecycle, handle, args) : handle(...args);
}

/** On Express 4 a rejection would end the process, and a caller can cause one. It goes to `next`. */
function callAsOnExpress5(lifecycle: Lifecycle, handle: Handler, args: unknown[]): unknown {
  const req = args.at(-3) as Req;
  const next = args.at(-1) as Next;
  let passedOn: unknown;
  const pass: Next = (error) => {
    if (req.next === pass) req.next = next;
    next((passedOn = error));
  };
  // `res.format` and others take `next` from there, and it must be the one that the handler has.
  if (req.next === next) req.next = pass;

  const result = handle(...args.with(-1, pass));
  if (!types.isPromise(result)) return result;
  lifecycle.follow(result);
  return result.then(undefined, (error: unknown) => {
    // express-async-errors, or the handler itself, may have passed it on already.
    if (!error || error !== passedOn) pass(error || new Error('Rejected promise'));
  });
}
