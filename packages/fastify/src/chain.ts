// During a pending write Fastify observes no timeout, and needs nothing from this file. The 504 of a
// cancelled request is written past Fastify, which must still bring the request to its usual end: one
// reply, through the `onError` and `onSend` hooks that commit and release, and then `onResponse`.
//
// - A handler that has started goes on as if there had been no 504. Its reply takes the usual way,
//   into the sealed response.
// - No further hook starts on the way to the handler. Unless the running hook replies, the deadline's
//   error is sent for it.

import type { OutgoingMessage } from 'node:http';
import type { FastifyReply } from 'fastify';
import {
  type Adapter,
  type Enter,
  type Lifecycle,
  lifecycleOf,
  runUnder,
} from '../../core/src/http';
import { filterLog } from './log';
import { holdOnResponse } from './on-response';

const CHAIN = Symbol('timebound.chain');

type Reply = FastifyReply & { [CHAIN]?: Chain };

/** What is kept of a reply once the 504 has taken its place. */
interface Late {
  /** Lets the `onResponse` hooks run. */
  readonly release: () => void;
  /** Whether the service's own reply has ended, as it would have without the 504. */
  ended: boolean;
  /** Whether `send` is about to ask if the reply is sent. */
  sending: boolean;
}

/** The hooks and the handler of one request. */
export class Chain implements Adapter {
  readonly routed = true;
  readonly hidesReply = true;
  /** `undefined` while no hook has run that might hold something. */
  private stage: 'admission' | 'hooks' | 'handler' | undefined;
  /** Whether `send` has been called. Its reply may be in an `onSend` hook for a long time. */
  private replied = false;
  /** Whether someone has taken it on to reply, by `hijack()` or by awaiting the reply. */
  private promised = false;
  /** Those who await the reply. */
  private waiting: (() => void)[] | undefined;
  private settleHandler: (() => void) | undefined;
  private late: Late | undefined;

  static of(reply: Reply): Chain | undefined {
    return reply[CHAIN];
  }

  /** From the first hook on: a reply that began before the 504 must not be followed by a second. */
  constructor(private readonly reply: Reply) {
    const { send, hijack, then } = reply;
    reply[CHAIN] = this;
    // Not arrows: V8 puts one that is assigned to a property in its old generation, with the reply.
    reply.send = this.send.bind(this, send);
    reply.hijack = this.hijack.bind(this, hijack);
    reply.then = this.awaitReply.bind(this, then);
  }

  private get lifecycle(): Lifecycle {
    return lifecycleOf(this.reply.request.raw) as Lifecycle;
  }

  /**
   * Goes on to the next hook when the request's turn comes.
   *
   * @param first Whether no hook came before ours. A refusal is then spared the error hooks' cost.
   */
  start(enter: Enter, first: boolean, next: () => void): void {
    const { request, raw } = this.reply;
    this.stage = first ? undefined : 'admission';
    const lifecycle = enter(request.raw, raw, this);
    request.deadline = lifecycle.deadline;
    lifecycle.start(() => {
      this.stage = 'hooks';
      next();
    });
  }

  route(): string | undefined {
    return this.reply.request.routeOptions.url;
  }

  beforeReply(_req: unknown, _hasHandler: boolean, message: OutgoingMessage): void {
    const { reply } = this;
    if (this.stage && this.lifecycle.answered) this.goOnLate();
    // Fastify keeps what plugins set, such as CORS headers, until it sends a reply itself.
    for (const [name, value] of Object.entries(reply.getHeaders())) {
      if (value !== undefined) message.setHeader(name, value);
    }
  }

  /** The service's reply may be on its way already, since one that fails for overload is replaced. */
  afterReply(): void {
    const { late } = this;
    if (!late) return;
    const { raw } = this.reply;
    for (const name of ['writeHead', 'write', 'destroy', 'end'] as const) {
      const sealed = raw[name].bind(raw) as (...args: unknown[]) => never;
      raw[name] = (...args: unknown[]): never => {
        if (name === 'end') this.onEnd(late);
        // Fastify never ends a stream that is cut short, a reply that has failed twice, or over
        // HTTP/2 a long body.
        else if (this.replied) process.nextTick(() => late.ended || raw.end());
        return sealed(...args);
      };
    }
    raw.on('pipe', () => this.replied && this.onEnd(late));
  }

  /** A request that was never admitted has still been through the hooks before ours. */
  onStop(): void {
    if (this.stage === 'admission' && (this.late || !this.reply.sent)) this.failHooks();
  }

  onHandlerStart(): void {
    this.stage = 'handler';
  }

  onHandlerPromise(): void {
    // Fastify may say no more of a reply that has been sent or hijacked.
    if (this.reply.sent) return;
    this.lifecycle.follow(new Promise<void>((settle) => (this.settleHandler = settle)));
  }

  onHandlerSettled(): void {
    this.settleHandler?.();
    if (this.replied) return;
    // Fastify sends an empty reply for a handler without a result, unless the connection has gone.
    if (this.late) this.reply.send();
    else this.lifecycle.onHandlersEnded();
  }

  private goOnLate(): void {
    const { reply } = this;
    const release = holdOnResponse(reply, this.lifecycle.graceMs);
    const late = (this.late = { release, ended: false, sending: false });
    Object.defineProperty(reply, 'sent', { get: () => this.isSent(late), configurable: true });
    filterLog(reply);
  }

  private isSent(late: Late): boolean {
    if (late.sending) {
      late.sending = false;
      return late.ended;
    }
    // `callNotFound()` leads to the hooks of another handler, and so to no reply.
    const { is404 } = this.reply.request;
    if (late.ended || (this.stage === 'handler' && !is404)) return late.ended;
    // Fastify asks when a hook has finished, and on this answer drops the request.
    if (!this.promised || is404) this.failHooks();
    return true;
  }

  private failHooks(): void {
    process.nextTick(() => {
      if (this.replied) return;
      // The hooks that clean up have calls to make, which the deadline would refuse.
      runUnder(undefined, () => this.reply.send(this.lifecycle.reason));
    });
  }

  private send(send: Reply['send'], payload?: unknown): Reply {
    const { reply, late } = this;
    this.replied = true;
    if (!late) return send.call(reply, payload);
    late.sending = true;
    try {
      return send.call(reply, payload);
    } catch (error) {
      // A reply from a callback has met the `onError` hooks that we set off.
      if ((error as { code?: unknown }).code !== 'FST_ERR_SEND_INSIDE_ONERR') throw error;
      return reply;
    } finally {
      late.sending = false;
    }
  }

  private hijack(hijack: Reply['hijack']): Reply {
    this.promised = true;
    // Fastify will not say when its promise settles.
    this.settleHandler?.();
    return hijack.call(this.reply);
  }

  private awaitReply(then: Reply['then'], resume: () => void, fail: (error: Error) => void): void {
    this.promised = true;
    if (this.late?.ended) return resume();
    (this.waiting ??= []).push(resume);
    if (!this.late) then.call(this.reply, resume, fail);
  }

  private onEnd(late: Late): void {
    late.ended = this.replied = true;
    process.nextTick(late.release);
    this.waiting?.splice(0).forEach((resume) => resume());
  }
}
