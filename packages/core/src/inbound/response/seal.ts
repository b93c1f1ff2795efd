// Once the 504 is out, Node throws at a handler that sets a header and emits 'error' at one that
// writes. From a timer or a callback, either would end the process. A sealed response does nothing.

import type { ServerResponse } from 'node:http';
import type { Watcher } from '../../deadline/scope';
import { pin } from '../../support/patch';

/** Hears of a write to a sealed response, and whether it was the handler's last. */
export type LateWrite = (ended: boolean) => void;

/** The handler in whose place a reply is sent. */
export interface LateHandler {
  /** Why it was given up. */
  readonly reason: Error;
  /** Whether it has failed, or is about to. */
  readonly ending: boolean;
  /**
   * Whether it is running with a grace period. That is so only on a mock response, which cannot be
   * detached, and when its first write came after the deadline.
   */
  readonly isWriting: () => boolean;
  /** Calls `watcher` when that grace period ends. */
  readonly watch: (watcher: Watcher) => void;
  readonly graceEndsAt: number;
  readonly onLateWrite: LateWrite;
}

function chain<This>(this: This): This {
  return this;
}

function no(): boolean {
  return false;
}

/** Someone may be waiting for the callback. */
function callBack(...args: unknown[]): void {
  const callback = args.at(-1);
  if (typeof callback === 'function') process.nextTick(callback);
}

const HEADER_METHODS = {
  setHeader: chain,
  setHeaders: chain,
  appendHeader: chain,
  removeHeader: chain,
};

const SENDING_METHODS = {
  writeHead: chain,
  writeHeader: chain,
  flushHeaders: chain,
  addTrailers: chain,
  destroy: chain,
  // Node's own `end` may be what has set off our reply, and goes on to send its body.
  _send: no,
  writeContinue: callBack,
  writeProcessing: callBack,
  writeEarlyHints: callBack,
  writeInformation: callBack,
};

export function sealHeaders(res: ServerResponse): void {
  Object.assign(res, HEADER_METHODS);
}

/** An access log reads the status a tick later, when an error handler may have set its own. */
export function sealStatus(res: ServerResponse, status: number): void {
  res.statusCode = status;
  pin(res, 'statusCode', () => status);
}

/**
 * @param isWriting Whether the handler's work goes on. Its last step may then be in a wrapper of
 * `end`, where express-session saves.
 */
export function sealBody(res: ServerResponse, onLateWrite: LateWrite, isWriting = no): void {
  const wrapper = Object.hasOwn(res, 'end') ? (res.end as (...args: unknown[]) => unknown) : no;
  Object.assign(res, SENDING_METHODS, {
    write(...args: unknown[]): boolean {
      onLateWrite(false);
      callBack(...args);
      // Or a loop that writes until it is told to wait would never end.
      return false;
    },
    end(...args: unknown[]): ServerResponse {
      const wasWriting = isWriting();
      onLateWrite(true);
      if (wasWriting)
        wrapper.apply(
          res,
          args.filter((one) => typeof one !== 'function'),
        );
      callBack(...args);
      return res;
    },
  });
  // For a write through a reference to the method that was taken earlier.
  res.on('error', chain);
}

/**
 * Some libraries, such as `cookies`, take the header methods from Node's prototype. Those throw
 * while `_header` holds the head that was sent, which nothing needs once the response has ended.
 */
export function sealPrototypeMethods(res: ServerResponse): void {
  pin(res, '_header', () => null);
  pin(res, 'headersSent', () => true);
  pin(res, 'writableEnded', () => true);
}
