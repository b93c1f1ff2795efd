import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Deadline, isCallerGone, isDeadlineExceeded } from 'timebound';
import { callNext } from './calls';
import { note } from './record';
import { sharePromise, shareQueue } from './shared';
import { transfer } from './transfer';
import type { Visit } from './visit';

/** Replies in the framework's own way. */
export type Send = (status: number, body: string | Readable) => void;

/** Plays the request's step, as carelessly as code that was written before it had a deadline. */
export async function handle(visit: Visit, deadline: Deadline, send: Send): Promise<void> {
  const { act, delayMs } = visit.step;
  visit.checkDeadline(deadline);
  if (delayMs > 0) {
    note('delay');
    await sleep(delayMs);
    visit.checkDeadline(deadline);
  }
  const call = (): Promise<void> => callNext(visit).finally(() => visit.checkDeadline(deadline));

  switch (act) {
    case 'reply':
      await call();
      return send(200, 'done');
    case 'transfer':
      await transfer(visit);
      return send(201, 'written');
    case 'sharedPromise':
      await sharePromise(visit);
      return send(200, 'cached');
    case 'sharedQueue':
      await shareQueue(visit);
      return send(200, 'read');
    case 'fail':
      note('failure');
      return send(503, 'busy');
    case 'reset':
      // After a 504 the socket may be another request's. And Node never closes a socket that is
      // reset while it is shutting down, as it is just after a hang-up.
      if (visit.res.headersSent || !visit.req.socket.writable) return;
      note('reset');
      return void visit.req.socket.resetAndDestroy();
    case 'stream':
      await call();
      note('stream');
      return send(200, Readable.from(drip()));
    case 'unawaitedCall':
      note('unawaited call');
      call().catch(rethrowOurs);
      // The call outlives the deadline only if the reply comes before the deadline.
      await sleep(deadline.remainingMs() < 150 ? 150 : delayMs);
      return send(202, 'accepted');
    case 'stalledBody': {
      note('stalled body');
      const endless = new Readable({ read(): void {} });
      endless.push('the rest never comes');
      return send(200, endless);
    }
    case 'lateWrite':
      // From a bare timer, where a throw ends the process. With no delay it races the 504.
      return new Promise((resolve) => {
        setTimeout(() => {
          visit.checkDeadline(deadline);
          resolve(send(201, 'late'));
        }, deadline.remainingMs() + delayMs);
      });
  }
}

/** Leaves unhandled exactly the rejections that the service did not have before timebound. */
function rethrowOurs(error: unknown): void {
  if (isDeadlineExceeded(error) || isCallerGone(error)) throw error;
}

async function* drip(): AsyncGenerator<string> {
  for (let part = 0; part < 3; part++) yield await sleep(5, `part ${part}\n`);
}
