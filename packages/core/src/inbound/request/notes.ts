import type { Reply } from '../response/reply-types';

/** What bears on a request's reply. One that simply gets its handler's has no notes. */
export class Notes {
  /** Work for it has been given up for lack of time. */
  outOfTime = false;
  /** A call made for it has had its retries. */
  retriesExhausted = false;
  /** Its reply will be given the markers that these notes call for. */
  marked = false;
  /** One of our queues has refused its work. */
  shed = false;
  /** Its handlers' promises are subscribed to. */
  watching = false;
  /** A late write is no news: one has been reported, or the error handlers are replying. */
  quiet = false;
  /** The timeout response, once it has been built. */
  timeoutReply: Reply | undefined;
  /** Closes what the response has kept open for a late handler. */
  closeLate: (() => void) | undefined;
}
