import { finished, Readable } from 'node:stream';
import { type Alarm, alarmAt, type Sleeper } from '../../deadline/alarm';
import { now } from '../../deadline/clock';
import { isDeadlineExceeded } from '../../deadline/errors';
import { shieldStreams } from '../../deadline/shield';
import { Step } from '../../deadline/step';
import { closeStream, type OpenBody } from '../http/bodies';
import { setAside } from '../http/set-aside';
import { Stamp } from '../http/stamp';
import { type Failure, unanswered, withCause } from '../rules/failure';
import { type AttemptPlan, planAttempt, TIMER_SLACK_MS, type TimeLeft } from '../rules/limits';
import type { Sending, Settled, Transport } from '../transport';
import type { AttemptFacts, CallTime } from './time';

/** How an attempt has ended. It is apart from the attempt, which must not retain a response. */
export interface Ending<Value> {
  readonly attempt: Attempt<Value>;
  /** What the caller would get for it. */
  readonly result: Settled<Value>;
  /** `undefined` for a success. */
  readonly failure: Failure | undefined;
}

/** The abort reason of an attempt that a retry or a hedge has replaced. */
export const UNWANTED = new DOMException('Another attempt took its place', 'AbortError');

/** One send, raced against its limit, since a transport may ignore an abort. */
export class Attempt<Value> implements Sending, Sleeper {
  readonly left: TimeLeft;
  /** What it was told stays. When it is aborted moves if its request earns a grace. */
  plan: AttemptPlan;
  /** Whether we have aborted it at its limit. A body that nobody was reading is freed in silence. */
  expired = false;
  onAbort: ((reason: unknown) => void) | undefined;
  private resolve: ((ending: Ending<Value>) => void) | undefined;
  private alarm: Alarm | undefined;
  private controller: AbortController | undefined;
  private aborted: { reason: unknown } | undefined;
  private body: OpenBody | undefined;
  /** Whether any host on its way has been sent our headers. */
  private stamped = false;
  /** Whether the response has begun, which ends the default limit. */
  private hasHeaders = false;

  constructor(
    private readonly transport: Transport<Value>,
    private readonly time: CallTime,
    private readonly service: string,
    private readonly facts: AttemptFacts,
    readonly number: number,
    readonly sentAt: number,
  ) {
    this.left = time.left(sentAt);
    this.plan = planAttempt(this.left, time.settings);
  }

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.aborted) this.controller.abort(this.aborted.reason);
    return this.controller.signal;
  }

  get choosesHosts(): boolean {
    return typeof this.time.settings.propagate === 'function';
  }

  stamp(redirectedTo?: URL): Stamp {
    const { time } = this;
    const plan = redirectedTo ? time.planAt(now(), this.sentAt) : this.plan;
    const allowed = this.propagatesTo(redirectedTo);
    this.stamped ||= allowed;
    return new Stamp(time.announce(plan, this.facts), allowed, this.stamped && !!time.request);
  }

  liftDefaultLimit(): void {
    this.hasHeaders = true;
    if (this.plan.abortedBy === 'default') this.alarm?.cancel();
  }

  /** Never rejects, and stays pending if the attempt is dropped. */
  send(): Promise<Ending<Value>> {
    return new Promise((resolve) => {
      const { transport, time } = this;
      const onValue = (value: Value): void => this.settle({ kind: 'value', value });
      const onError = (error: unknown): void => this.settle({ kind: 'error', error });
      this.resolve = resolve;
      this.setAlarm();
      if (time.settings.graceMs === 0 && time.hasWriteMethod && time.request) {
        return new ReadOnlyScope().run(() => transport.send(this), onValue, onError);
      }
      try {
        Promise.resolve(transport.send(this)).then(onValue, onError);
      } catch (error) {
        onError(error);
      }
    });
  }

  /** Aborts the request if it is in flight, or its body if that is still arriving. */
  drop(reason: unknown): void {
    this.alarm?.cancel();
    this.resolve = undefined;
    if (this.aborted) return;
    this.aborted = { reason };
    if (this.body) shieldStreams(reason);
    this.onAbort?.(reason);
    this.controller?.abort(reason);
    // A client may stop listening once it has rejected, though the error may hold an open body.
    if (this.body instanceof Readable) closeStream(this.body, reason);
  }

  /** Frees the connection behind a response that nobody will read. */
  discard(result: Settled<Value>): void {
    const body = this.transport.openBody?.(result);
    if (body) this.dropBody(body);
  }

  /** Frees the connection too, but returns a result that the caller can still be given. */
  setAside(result: Settled<Value>): Settled<Value> {
    if (!this.transport.openBody?.(result)) return result;
    const copy = (body: OpenBody): OpenBody => setAside(body, () => this.dropBody(body));
    return this.transport.withBodyCopy?.(result, copy) ?? result;
  }

  /** Keeps the attempt's limit on its body, where the transport wants that, until it has ended. */
  follow(body: OpenBody, onEnd: () => void): void {
    this.body = body;
    this.hasHeaders = true;
    if (this.transport.limitsBody && this.plan.abortedBy !== 'default') this.setAlarm();
    finished(body as Readable, () => {
      this.alarm?.cancel();
      onEnd();
    });
  }

  onAlarm(): void {
    // A body that is relayed to our own caller has that response's limit.
    if (this.body && this.time.request?.isStreaming()) return;
    const { abortInMs, abortedBy } = this.time.planAt(this.sentAt, this.sentAt);
    if (abortedBy === 'default' && this.hasHeaders) return;
    const isDue = abortInMs <= this.plan.abortInMs;
    this.plan = { ...this.plan, abortInMs, abortedBy };
    if (isDue) this.expire();
    else this.setAlarm();
  }

  private setAlarm(): void {
    // The socket keeps the process up while bytes are due. A body that nobody reads must not.
    this.alarm = alarmAt(this, this.sentAt + this.plan.abortInMs, !this.body);
  }

  private propagatesTo(redirectedTo: URL | undefined): boolean {
    const { propagate } = this.time.settings;
    if (typeof propagate === 'boolean') return propagate;
    const url = redirectedTo ?? this.transport.url();
    return url !== undefined && propagate(url);
  }

  private settle(result: Settled<Value>): void {
    if (!this.resolve) return this.discard(result);
    if (result.kind === 'error' && this.hasUsedItsGrant()) return this.expire(result.error);
    try {
      this.end(result, this.transport.receive(result, this));
    } catch (error) {
      // A mock has answered with something that is no response. The caller must hear of it.
      this.end({ kind: 'error', error }, unanswered(error));
    }
  }

  /** A function may hand its time to some other client, whose own timer then rings before ours. */
  private hasUsedItsGrant(): boolean {
    if (this.transport.method !== undefined) return false;
    // Planned again, since the function itself may have begun a write.
    const { grantMs, graceMs } = this.time.planAt(this.sentAt, this.sentAt);
    return now() + TIMER_SLACK_MS >= this.sentAt + grantMs + graceMs;
  }

  private expire(cause?: unknown): void {
    const reason = this.time.errorAt(this.plan.abortedBy, this.service);
    if (cause !== undefined && !isDeadlineExceeded(cause)) withCause(reason, cause);
    const error = this.transport.errorFor(reason);
    this.expired = !this.body || (this.body as ReadableStream).locked;
    this.end({ kind: 'error', error }, unanswered(error, { fault: 'timeout' }));
    // Not the caller's error: a client may write on the one that it is aborted with.
    this.drop(this.transport.errorFor(reason));
  }

  private end(result: Settled<Value>, failure: Failure | undefined): void {
    this.alarm?.cancel();
    this.resolve?.({ attempt: this, result, failure });
    this.resolve = undefined;
  }

  private dropBody(body: OpenBody): void {
    closeStream(body);
    // A wrapper around a body may not notice that it was closed until more bytes arrive.
    this.drop(UNWANTED);
  }
}

/** What a POST that only reads is sent in, so that its request does not take it for a write. */
class ReadOnlyScope extends Step {
  constructor() {
    super({ kind: 'attempt', ms: Infinity });
  }

  override noteWrite(): void {}

  override noteCompletedWrite(): void {}
}
