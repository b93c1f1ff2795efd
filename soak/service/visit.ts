import type { IncomingMessage, ServerResponse } from 'node:http';
import { currentDeadline, type Deadline } from 'timebound';
import {
  LIMIT_MS,
  LONG_LIMIT_MS,
  type Plan,
  planFor,
  type Step,
  UNAWAITED_TIMEOUT_MS,
} from '../plan';
import { CALL_HEADER, ID_HEADER, LEFT_HEADER } from '../protocol';
import { accuse, note, setup } from './record';

/** Three attempts at each of two hops. */
const MOST_CALLS_PER_REQUEST = 9;
const MARGIN_MS = 50;
const GRACE_MS = 10_000;
const ROUNDING_MS = 1;

// Allocated once and off the heap, so that the witness does not grow while the heap is watched.
const postsSeen = new Uint8Array(setup.requests);
const callsSeen = new Uint8Array(setup.requests * MOST_CALLS_PER_REQUEST);
const visits = new WeakMap<IncomingMessage, Visit>();

export function visitOf(req: IncomingMessage): Visit {
  return visits.get(req) as Visit;
}

/** Takes note of a request before the framework or timebound has seen it. */
export function witness(req: IncomingMessage, res: ServerResponse): void {
  const visit = new Visit(req, res);
  const { id } = visit.plan;
  visits.set(req, visit);
  res.setHeader(ID_HEADER, id);
  if (req.method === 'POST') {
    note('POST');
    if (postsSeen[id]) accuse('post', `request ${id} arrived again`);
    postsSeen[id] = 1;
  }
  const left = Number(req.headers[LEFT_HEADER]);
  const given = Number(req.headers['x-timeout-ms']);
  if (Number.isFinite(left) && !mayGive(visit.plan, given, left)) {
    accuse('deadline', `request ${id} was given ${given} ms by a sender that had ${left}`);
  }
}

/**
 * A sender gives what it has left, less the margin. After a write, that may be its grace, and
 * after a reply, the call's own timeout.
 */
function mayGive({ method, steps }: Plan, givenMs: number, leftMs: number): boolean {
  if (givenMs <= leftMs - MARGIN_MS + ROUNDING_MS) return true;
  if (steps[setup.hop - 1]?.act === 'unawaitedCall') return givenMs <= UNAWAITED_TIMEOUT_MS;
  const isGrace = givenMs > LONG_LIMIT_MS && givenMs <= Math.max(leftMs, 0) + GRACE_MS - MARGIN_MS;
  return isGrace && method === 'POST';
}

/** One arrival of a request, with an account of its deadline that owes nothing to timebound. */
export class Visit {
  readonly plan: Plan;
  readonly step: Step;
  readonly limitMs: number;
  private readonly allowedMs: number;
  private readonly arrivedAt = performance.now();
  private startedAt: number | undefined;

  constructor(
    readonly req: IncomingMessage,
    readonly res: ServerResponse,
  ) {
    this.plan = planFor(setup.seed, Number(req.url?.slice(1)));
    const step = this.plan.steps[setup.hop] as Step;
    this.step = isRepeat(req) && !step.persists ? { ...step, act: 'reply' } : step;
    this.limitMs = this.step.act === 'sharedPromise' ? LONG_LIMIT_MS : LIMIT_MS;
    const given = String(req.headers['x-timeout-ms']);
    this.allowedMs = Math.min(this.limitMs, /^\d+$/.test(given) ? Number(given) : Infinity);
  }

  elapsedMs(): number {
    return performance.now() - this.arrivedAt;
  }

  /** timebound's clock starts no later than the handler. */
  mostMsLeft(time = performance.now()): number {
    return (this.startedAt ?? time) + this.allowedMs - time;
  }

  /** Whether it has too little time left for a call. */
  isOutOfTime(): boolean {
    return this.elapsedMs() >= this.allowedMs - MARGIN_MS - ROUNDING_MS;
  }

  /** The ambient deadline must be `own`, and end when this request's header and limit say. */
  checkDeadline(own: Deadline): void {
    note('deadline checked');
    const ambient = currentDeadline();
    const before = performance.now();
    const leftMs = own.remainingMs();
    const after = performance.now();
    const over = this.res.headersSent || this.req.socket.destroyed;
    this.startedAt ??= before;

    if (ambient !== own && (ambient || !over)) this.accuse(ambient ? "another's" : 'no');
    if (over) return;
    if (after + leftMs < this.arrivedAt + this.allowedMs - ROUNDING_MS) this.accuse('an early');
    if (leftMs > Math.max(0, this.mostMsLeft(before)) + ROUNDING_MS) {
      this.accuse('a late');
    }
  }

  private accuse(which: string): void {
    accuse('deadline', `request ${this.plan.id} ran under ${which} deadline`);
  }
}

function isRepeat(req: IncomingMessage): boolean {
  const call = Number(req.headers[CALL_HEADER]);
  if (Number.isNaN(call)) return false;
  const repeat = callsSeen[call] === 1;
  callsSeen[call] = 1;
  if (repeat) note('repeat received');
  return repeat;
}
