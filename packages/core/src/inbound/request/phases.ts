// Every phase that a request can be in, and every way from one to another. The manual draws this
// table, and a test holds the two together.

/**
 * - `arrived`: it has met `deadline()`
 * - `queued`: it waits for the event loop
 * - `running`: its handler has started
 * - `unattended`: its caller has gone, and the handler runs on under the deadline
 * - `streaming`: its response has begun, which lifts the deadline
 * - `overdue`: its time is up, but the 504 is held back for the handler's own reply
 * - `timedOut`: it was answered or cut off for lack of time, and its handler is still running
 * - `abandoned`: it was told that its caller has gone, and its handler is still running
 * - `refused`: no handler will run
 * - `ended`: its handler has ended
 */
export type Phase =
  | 'arrived'
  | 'queued'
  | 'running'
  | 'unattended'
  | 'streaming'
  | 'overdue'
  | 'timedOut'
  | 'abandoned'
  | 'refused'
  | 'ended';

/**
 * - `queue`, `start`: admission has it wait, or lets it run
 * - `respond`: the response begins
 * - `holdBack`, `timeOut`: the time runs out, and the caller will or will not wait for more
 * - `disconnect`, `abandon`: the caller hangs up, and the work is not or is told
 * - `end`: the handler ends
 */
export type Transition =
  'queue' | 'start' | 'respond' | 'holdBack' | 'timeOut' | 'disconnect' | 'abandon' | 'end';

export const LIFECYCLE: Readonly<Record<Phase, Partial<Record<Transition, Phase>>>> = {
  arrived: {
    queue: 'queued',
    start: 'running',
    holdBack: 'overdue',
    timeOut: 'refused',
    disconnect: 'unattended',
    abandon: 'abandoned',
    end: 'ended',
  },
  queued: { start: 'running', timeOut: 'refused', abandon: 'refused', end: 'refused' },
  running: {
    respond: 'streaming',
    holdBack: 'overdue',
    timeOut: 'timedOut',
    disconnect: 'unattended',
    abandon: 'abandoned',
    end: 'ended',
  },
  unattended: { holdBack: 'overdue', timeOut: 'timedOut', abandon: 'abandoned', end: 'ended' },
  streaming: { timeOut: 'timedOut', abandon: 'abandoned', end: 'ended' },
  overdue: { respond: 'streaming', timeOut: 'timedOut', abandon: 'abandoned', end: 'ended' },
  timedOut: { end: 'ended' },
  abandoned: { end: 'ended' },
  refused: {},
  ended: {},
};

type Phased = { readonly phase: Phase };

/** @returns Whether the table allows the transition. */
export function advance(request: Phased, transition: Transition): boolean {
  return moveTo(request, LIFECYCLE[request.phase][transition]);
}

// Every request takes these two, and V8 finds a key that is written out in a fraction of the time.
export const advanceToStart = (request: Phased): boolean =>
  moveTo(request, LIFECYCLE[request.phase].start);
export const advanceToEnd = (request: Phased): boolean =>
  moveTo(request, LIFECYCLE[request.phase].end);

/** The one place that writes a phase. */
function moveTo(request: Phased, next: Phase | undefined): boolean {
  if (next) (request as { phase: Phase }).phase = next;
  return next !== undefined;
}

/** Whether the response is still the handler's to send, within the time limits. */
export function isOpen(phase: Phase): boolean {
  return phase !== 'timedOut' && phase !== 'abandoned' && !isFinal(phase);
}

/** Whether no handler is running, or ever will. */
export function isFinal(phase: Phase): boolean {
  return phase === 'ended' || phase === 'refused';
}
