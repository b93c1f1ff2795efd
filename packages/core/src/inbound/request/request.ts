import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import type { Outcome } from '../../admission/admission';
import { now } from '../../deadline/clock';
import { bindMethod, context } from '../../deadline/context';
import type { Deadline } from '../../deadline/deadline';
import { isCallerGone, isDeadlineExceeded, withoutStack } from '../../deadline/errors';
import { provenanceOf } from '../../deadline/shield';
import { before } from '../../support/patch';
import { isWriteMethod } from '../../wire/methods';
import { readQueuedMs, readTimeoutMs } from '../../wire/read';
import type { Adapter, Lifecycle } from '../adapter';
import { hasBody, isStream, isUpgrade, onBodyArrived } from '../body';
import { readCaller } from '../caller/caller';
import { Exchange } from '../exchange';
import { abortRequestSignal } from '../request-signal';
import { answer, answerDetached } from '../response/answer';
import { isClosed, onClose } from '../response/close';
import { hasBegun, onBegun, watchHttp2Head } from '../response/head';
import { beforeFailure } from '../response/hooks';
import { markOwnReply } from '../response/markers';
import type { Cause } from '../response/reply';
import type { LateHandler } from '../response/seal';
import { priorityOf, type RequestSettings } from '../settings';
import { admit } from '../waiting/admit';
import type { Place } from '../waiting/admitted';
import { Detachment } from './detachment';
import { causeIn, isForeign } from './escaped-error';
import { type HandlerListener, isPromise, type Listed, watchHandlers } from './handlers';
import { momentsOf } from './moments';
import { Notes } from './notes';
import { advance, isFinal, isOpen } from './phases';
import { isEndReported, reportArrival, reportEnd, reportExpiry, reportLateWrite } from './reports';
import { type Owner, RequestScope } from './scope';

/**
 * The life of one inbound request, on any framework. Each public method is something that happens to
 * the request: it takes the transition that phases.ts gives for it, and carries out the effects.
 */
export class InboundRequest extends Exchange implements Lifecycle, Owner, HandlerListener {
  readonly scope: RequestScope;
  notes: Notes | undefined;
  /** Its place in admission, which it holds until it is answered or found to be a stream. */
  place: Place | undefined;
  bodyArrivedAt: number | undefined;
  /** Tells earlier handlers that it was refused. Set only until it starts. */
  private unwind: ((reason: Error) => void) | undefined;
  private listed: Listed | undefined;
  /** Set if the timeout response was sent beside the handler's. */
  private detachment: Detachment | undefined;

  constructor(
    req: IncomingMessage,
    res: ServerResponse,
    adapter: Adapter,
    readonly firstSettings: RequestSettings,
  ) {
    super(req, res, adapter);
    this.scope = new RequestScope(this, firstSettings, isWriteMethod(req.method), now());
  }

  get deadline(): Deadline {
    return this.scope;
  }

  get answered(): boolean {
    return this.scope.answered;
  }

  get reason(): Error {
    return this.scope.reason;
  }

  get graceMs(): number {
    return this.scope.graceMs;
  }

  get elapsedMs(): number {
    return now() - this.scope.arrivedAt;
  }

  /** Starts watching the clock and the connection. */
  open(): void {
    const { req, res, scope } = this;
    const { headers } = req;
    this.readHeaders(headers);
    reportArrival(this);
    if (isUpgrade(req, headers)) {
      scope.end(true);
      return scope.release();
    }
    if (headers[':method'] !== undefined) watchHttp2Head(res);
    if (hasBody(req, headers)) {
      // Later chunks are emitted from the socket, and multer or an 'end' listener goes on from there.
      bindMethod(req, 'emit', scope);
      if (!scope.caller.trusted) onBodyArrived(req, () => this.onBodyArrived());
    }
    scope.open();
    const listener = this.onClose.bind(this);
    // A slow reader puts 'close' off, which must not pass for a slow handler.
    if (isEndReported()) res.on('prefinish', listener);
    onClose(this, listener);
  }

  /** Takes on a later `deadline()`, which cannot revive a request that was seen to have expired. */
  amend(named: Partial<RequestSettings>, adapter: Adapter): void {
    const { scope } = this;
    if (!isOpen(scope.phase)) return;
    // Of an Express app and a Koa app mounted in one another, Koa is the one that must be told.
    if (adapter.onStop) this.adapter = adapter;
    if (scope.wasSeenExpired) return;
    scope.settings = { ...scope.settings, ...named };
    if ('headers' in named || 'trustHeader' in named || 'startKey' in named) {
      this.readHeaders(this.req.headers);
    }
    if (this.notes) this.notes.outOfTime = false;
    if (this.disconnected && this.isToldOfHangUp()) this.abandon();
    else scope.setAlarm();
  }

  /** Asks the `priority` option, which overrides the caller's header. */
  choosePriority(): void {
    this.scope.chosenPriority = priorityOf(this.scope.settings, this.req);
  }

  start(next: () => void, unwind?: (reason: Error) => void): void {
    const { scope } = this;
    const arriving = scope.phase === 'arrived';
    if (unwind) this.unwind = unwind;
    // Admission has just read the clock for one that it starts. Should it be due by now, its alarm rings.
    const goesOn = scope.phase === 'queued' || this.mayContinue(arriving ? scope.seenAt : now());
    if (!goesOn) return this.unwindChain();
    if (scope.phase === 'arrived' && !admit(this, next)) return;
    this.unwind = undefined;
    scope.start();
    if (!arriving && isClosed(this)) this.onClose();
    context.run(scope, next);
  }

  mayContinue(time = now()): boolean {
    const { scope } = this;
    if (time < scope.replyBy && isOpen(scope.phase)) return true;
    if (isOpen(scope.phase) && scope.phase !== 'streaming') this.checkClock();
    if (!scope.wasSeenExpired || !scope.stopped) return true;
    // With no handler to start, no outcome is coming for a caller that waits.
    if (scope.phase === 'overdue') this.timeOut('deadline');
    // What follows a reply of the handler's own is never stopped.
    return !this.lostCaller;
  }

  follow(promise: unknown): void {
    if (!isPromise(promise)) return;
    if (isFinal(this.scope.phase)) this.followCleanUp(promise);
    else if (this.notes?.watching) watchHandlers(promise, this);
    else this.listed = this.listed ? [promise, this.listed] : promise;
  }

  onBody(body: unknown): void {
    const replaced = this.notes?.shed && this.res.statusCode >= 400;
    if (isStream(body) && !replaced) this.onStream();
  }

  onError(error: unknown): void {
    const cause = causeIn(error, this.scope, this.notes?.outOfTime);
    if (cause) this.timeOut(cause, error);
    if (this.answered || this.isDetached) this.note().quiet = true;
    if (this.explains(error)) this.scope.hasFailedOnDeadline = true;
    if (!isOpen(this.scope.phase)) this.end(false);
  }

  onCaughtError(error: unknown): void {
    const status = this.res.statusCode;
    // Any other reply is a fallback, or the service's own way to say that its time ran out.
    if (status === 500 || (status === 504 && isForeign(error, this.scope))) this.onError(error);
  }

  onHandlersEnded(): void {
    // A detached response is writable, so the framework will end it.
    const isWritable = isOpen(this.scope.phase) || this.isDetached;
    if (this.disconnected || !isWritable) this.end(this.hasGoodStatus());
  }

  onLastHandlerSettled(): void {
    if (!isOpen(this.scope.phase) && this.scope.stopped) this.end(false);
  }

  explains(error: unknown): boolean {
    return this.lostCaller && (isDeadlineExceeded(error) || isCallerGone(error));
  }

  absorb(error: unknown): boolean {
    const isExplained = this.explains(error);
    if (isExplained) this.detachment?.onStop();
    return isExplained;
  }

  hasBegun(): boolean {
    return hasBegun(this.res);
  }

  hasEnded(): boolean {
    return this.res.writableEnded;
  }

  hasGoodStatus(): boolean {
    return this.res.statusCode < 500 && !this.answered;
  }

  onGivenUp(): void {
    if (!isOpen(this.scope.phase)) return;
    this.note().outOfTime = true;
    this.watchHandlers();
    markOwnReply(this);
  }

  /** A catch-all would pass the overload off as the user's fault, with a 401 say. */
  onShed(): void {
    if (this.notes?.shed) return;
    this.note().shed = true;
    beforeFailure(this.res, () => {
      if (!isOpen(this.scope.phase)) return false;
      this.note().quiet = true;
      this.timeOut('shed', this.reason);
      return this.answered;
    });
  }

  onRetriesExhausted(): void {
    this.note().retriesExhausted = true;
    markOwnReply(this);
  }

  onCalleeAccount(): void {
    this.note();
    markOwnReply(this);
  }

  onAlarm(): void {
    this.within(() => this.checkClock());
  }

  /**
   * Answers in place of the handler, and then tells it.
   *
   * @param escaped The error with which the handler has failed, if it has.
   */
  timeOut(cause: Cause, escaped?: unknown): void {
    const { scope } = this;
    const { phase } = scope;
    if (!isOpen(phase)) return;
    this.note().outOfTime = true;
    this.leavePlace('expired');
    advance(scope, 'timeOut');
    // With no pending write, the work of a handler that has failed or is replying does not continue.
    const isRunning = cause === 'deadline' && escaped === undefined;
    const continues = (scope.writeUnderWay || isRunning) && !scope.stopped;
    if (continues && answerDetached(this, cause)) this.beginDetachment(cause);
    else this.endResponse(cause, escaped !== undefined);

    if (cause === 'foreign') {
      this.report({ type: 'request.foreignDeadline', service: provenanceOf(escaped)?.service });
    } else if (phase !== 'overdue') {
      reportExpiry(this, cause === 'shed' ? 'queued' : phase === 'arrived' ? 'arrival' : 'running');
    }
    this.giveUp();
  }

  private get disconnected(): boolean {
    return this.scope.disconnectedAt !== undefined;
  }

  /** Whether the timeout response has been sent, and the handler's own response is still open. */
  private get isDetached(): boolean {
    return this.detachment?.isActive === true;
  }

  /** Whether no reply of the handler's can reach its caller. */
  private get lostCaller(): boolean {
    return this.answered || this.disconnected || this.notes?.timeoutReply !== undefined;
  }

  private note(): Notes {
    return (this.notes ??= new Notes());
  }

  private readHeaders(headers: IncomingHttpHeaders): void {
    const { scope } = this;
    const { settings, seenAt } = scope;
    scope.caller = readCaller(this, headers);
    scope.callerMs = scope.caller.trusted
      ? readTimeoutMs(headers, settings.headers, this)
      : Infinity;
    if (!settings.startKey) return;
    const seenEpochMs = Date.now() - (now() - seenAt);
    scope.arrivedAt = seenAt - readQueuedMs(headers, settings.startKey, seenEpochMs, this);
  }

  private watchHandlers(): void {
    this.note().watching = true;
    watchHandlers(this.listed, this);
    this.listed = undefined;
  }

  /** An error handler may be undoing half of a write, with no connection to hold its server open. */
  private followCleanUp(promise: Promise<unknown>): void {
    const { scope } = this;
    if (!this.lostCaller || !scope.writeUnderWay) return;
    this.closing?.waitFor(promise, Math.min(scope.graceEndsAt(), now() + scope.graceMs));
  }

  /** Ends the handler's response with the timeout response, and seals it. */
  private endResponse(cause: Cause, hasFailed: boolean): void {
    const { scope } = this;
    scope.answered = true;
    const refused = scope.phase === 'refused';
    const aboutToFail = scope.isListenedTo || (scope.isWatched && scope.stopped);
    const ending = refused || hasFailed || aboutToFail;
    const handler = refused && !this.unwind ? undefined : this.lateHandler(ending);
    this.note().closeLate = answer(this, cause, handler);
  }

  /** Leaves the response to the handler until it ends that, or until its work is cancelled. */
  private beginDetachment(cause: Cause): void {
    this.detachment = new Detachment(this, () => {
      this.endResponse(cause, true);
      if (this.scope.released) this.releaseHandler();
    });
  }

  private onDetachedClose(): void {
    if (!this.hasEnded()) return this.noteDisconnect();
    this.detachment?.end();
    reportLateWrite(this);
    this.end(this.hasGoodStatus());
  }

  private lateHandler(ending: boolean): LateHandler {
    const { scope } = this;
    return {
      reason: scope.reason,
      ending,
      graceEndsAt: scope.graceEndsAt(),
      isWriting: () => !isFinal(scope.phase) && !scope.stopped,
      watch: (watcher) => scope.watch(watcher),
      onLateWrite: (ended): void => {
        reportLateWrite(this);
        if (ended) this.onHandlersEnded();
      },
    };
  }

  private unwindChain(): void {
    const { unwind } = this;
    this.unwind = undefined;
    if (!unwind) return;
    this.note().quiet = true;
    unwind(this.reason);
  }

  private onStream(): void {
    if (!advance(this.scope, 'respond')) return;
    this.scope.streamed = true;
    this.leavePlace('streaming');
    this.scope.setAlarm();
  }

  private onBodyArrived(): void {
    const { scope } = this;
    this.bodyArrivedAt = now();
    if (scope.isWrite && isOpen(scope.phase)) scope.bodyMs = this.bodyArrivedAt - scope.arrivedAt;
  }

  private onClose(): void {
    if (this.disconnected) return;
    if (this.isDetached) return this.onDetachedClose();
    if (!isOpen(this.scope.phase)) return;
    if (this.hasEnded()) this.end(this.hasGoodStatus());
    else this.within(() => this.onHangUp());
  }

  private onHangUp(): void {
    const { scope } = this;
    if (this.hasBegun()) this.onStream();
    const cancelled = this.isToldOfHangUp();
    // It hears of the hang-up when it starts.
    if (!cancelled && scope.phase === 'queued') return;
    this.noteDisconnect();
    this.report({ type: 'request.disconnected', cancelled, elapsedMs: this.elapsedMs });
    if (cancelled) return this.abandon();
    advance(scope, 'disconnect');
    scope.outlive(this.closing);
    this.checkClock();
  }

  private noteDisconnect(): void {
    this.scope.disconnectedAt = now();
    // Node says nothing when a response that has lost its connection is ended.
    before(this.res, ['end'], () => this.end(this.hasGoodStatus()));
  }

  /** A closed tab must not stop a write between two of its steps, unless the user says so. */
  private isToldOfHangUp(): boolean {
    const { settings, writes, begun } = this.scope;
    return settings.enforce && (settings.cancelOnDisconnect ?? (!writes || begun));
  }

  private abandon(): void {
    const { scope } = this;
    const { phase } = scope;
    this.leavePlace('hungUp');
    advance(scope, 'abandon');
    scope.abandoned = true;
    if (phase === 'queued' || (phase === 'arrived' && scope.stopped)) scope.answered = true;
    this.giveUp(withoutStack(() => scope.outOfTime()));
    if (phase === 'streaming') scope.loseStream();
  }

  /** No reply of the handler's will be heard. It is told now, and its work stopped in due course. */
  private giveUp(cause?: Error): void {
    const { scope } = this;
    if (scope.phase !== 'refused') {
      this.watchHandlers();
      scope.outlive(this.closing);
    }
    scope.tell(cause);
    this.checkClock();
  }

  /** Does whatever the time calls for. */
  private checkClock(): void {
    const { scope } = this;
    if (!isFinal(scope.phase) && scope.hasEnded()) return this.end(this.hasGoodStatus());
    const time = now();
    if (isOpen(scope.phase)) this.checkLimits(time);
    if (!scope.check(time)) return;
    if (scope.phase === 'overdue') abortRequestSignal(this.req, scope);
    else if (!isOpen(scope.phase)) this.release();
  }

  private checkLimits(time: number): void {
    const { scope } = this;
    if (this.hasBegun()) this.onStream();
    const { replyBy, streamBy, answeredAt } = momentsOf(scope);
    if (scope.phase === 'streaming') {
      // The reply beat the timer, but a deadline that was seen to expire stays expired.
      if (scope.wasSeenExpired) scope.tell();
      if (time >= streamBy) this.cutStream();
      return;
    }
    if (time >= replyBy) this.onDeadline(scope.settings.enforce && time >= answeredAt);
    // The response may yet begin, and is then past its limit.
    if (time >= streamBy && isOpen(scope.phase)) onBegun(this.res, () => this.onStream());
  }

  /** @param mustAnswer Whether the 504 can be held back no longer. */
  private onDeadline(mustAnswer: boolean): void {
    const { scope } = this;
    const { phase, settings } = scope;
    if (phase === 'queued') return this.place?.onDue?.();
    const mayStart = phase !== 'arrived' || scope.writeUnderWay || !settings.enforce;
    if (mustAnswer || !mayStart) return this.timeOut('deadline');
    if (!advance(scope, 'holdBack')) return;
    reportExpiry(this, phase === 'arrived' ? 'arrival' : 'running');
    if (!settings.enforce) return;
    this.onGivenUp();
    scope.tell();
  }

  private cutStream(): void {
    const { req, res, scope } = this;
    reportExpiry(this, 'running');
    if (!scope.settings.enforce) {
      scope.settings = { ...scope.settings, streamLimitMs: Infinity };
      return;
    }
    advance(scope, 'timeOut');
    scope.disconnectedAt = now();
    before(res, ['end'], () => this.end(false));
    this.giveUp();
    // `end()` would pass the truncated body off as whole. Without an error, so would HTTP/2.
    res.destroy(req.httpVersionMajor < 2 ? undefined : this.reason);
  }

  /** @param replied Whether the handler has replied with a status below 500. */
  private end(replied: boolean): void {
    const { scope } = this;
    const { phase } = scope;
    if (isFinal(phase)) return;
    this.leavePlace('answered');
    if (this.disconnected) this.detachment?.end();
    scope.end(replied);
    // Earlier middleware has answered it.
    if (phase === 'queued') scope.answered = true;
    else reportEnd(this);
    this.release();
  }

  /** Its handler has ended, or its work is stopped. */
  private release(): void {
    const { scope } = this;
    if (scope.released) return;
    scope.release();
    this.listed = undefined;
    if (scope.answered) this.releaseHandler();
  }

  /** Ends whatever the handlers of a request that timebound has answered are waiting for. */
  private releaseHandler(): void {
    const { req, scope, notes } = this;
    const hasPendingWrite = scope.writeUnderWay && !scope.stopped;
    if (notes?.closeLate && !hasPendingWrite) abortRequestSignal(req, scope);
    notes?.closeLate?.();
    this.adapter.onStop?.(req);
    this.unwindChain();
  }

  private leavePlace(outcome: Outcome): void {
    const { place } = this;
    this.place = undefined;
    place?.leave(this, outcome);
  }
}
