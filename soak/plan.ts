// What befalls each request, as a pure function of the seed and its id. Every process works it out
// for itself. A seed repeats the plans; how they interleave is up to the machine.

/** The chain, from its edge inwards. */
export const SERVICES = ['express4', 'koa', 'express5'] as const;
export const LIMIT_MS = 500;
/** For requests that share a promise, so that it can outlive a hang-up by most of a second. */
export const LONG_LIMIT_MS = 1500;
/** A successful response lifts the deadline from a call that it leaves running, so that needs a timeout. */
export const UNAWAITED_TIMEOUT_MS = 3000;

const ACTS = {
  reply: 58,
  sharedPromise: 2,
  sharedQueue: 2,
  fail: 13,
  reset: 6,
  stream: 6,
  unawaitedCall: 8,
  lateWrite: 3,
  stalledBody: 2,
};
/** An act that every service plays for a burst of requests, so that they meet. */
const THEMES = { none: 82, transfer: 7, sharedPromise: 7, sharedQueue: 4 };
export const BURST = 4;
const CONDUCTS = { waits: 88, hangsUp: 10, stallsUpload: 2 };
const CONDUCTS_IN_A_BURST = { waits: 58, hangsUp: 40, stallsUpload: 2 };
const TIMEOUTS = { none: 50, ample: 25, short: 15, junk: 10 };
const JUNK = ['', '-5', '1e3', '0x10', '5s', 'NaN', 'Infinity', '\xff\xfe', 'x'.repeat(4000)];

/** `plain` is the global fetch, which timebound has not been added to. */
export type Client = 'axios' | 'fetch' | 'plain';

/** What one service does with the request. */
export interface Step {
  readonly act: keyof typeof ACTS | 'transfer';
  /** Whether a retry meets the same act, or a plain reply. */
  readonly persists: boolean;
  readonly delayMs: number;
  /** It first waits for a callback that may run in another request's context. */
  readonly pooled: boolean;
  readonly client: Exclude<Client, 'plain'>;
  readonly hedged: boolean;
  /** How long the store takes over its read, or its first write. */
  readonly storeMs: number;
  /** In a transfer, the client that writes before the next service is called, if one does. */
  readonly firstWriteBy: Client | undefined;
}

export interface Plan {
  readonly id: number;
  /** The service that the caller sends it to, so that each one's raw bytes are seen. */
  readonly entry: number;
  readonly method: 'GET' | 'POST';
  readonly conduct: keyof typeof CONDUCTS;
  /** How long a caller who hangs up stays. */
  readonly patienceMs: number;
  readonly headers: Readonly<Record<string, string>>;
  readonly steps: readonly Step[];
}

export function planFor(seed: number, id: number): Plan {
  const below = dice(seed, id);
  const theme = weighted(THEMES, dice(~seed, Math.floor(id / BURST)));
  const conduct = weighted(theme === 'none' ? CONDUCTS : CONDUCTS_IN_A_BURST, below);
  return {
    id,
    entry: Math.max(0, below(10) - 7),
    method: theme === 'transfer' || conduct === 'stallsUpload' || below(4) === 0 ? 'POST' : 'GET',
    conduct,
    patienceMs: below(theme === 'none' ? 60 : 200),
    headers: headers(below),
    steps: SERVICES.map(() => ({
      act: theme === 'none' ? weighted(ACTS, below) : theme,
      persists: below(2) === 0,
      delayMs: below(4) === 0 ? below(40) : 0,
      pooled: below(5) === 0,
      client: below(2) === 0 ? 'axios' : 'fetch',
      hedged: below(20) === 0,
      storeMs: below(below(12) === 0 ? 750 : 60),
      firstWriteBy: ([undefined, 'axios', 'fetch', 'plain'] as const)[below(4)],
    })),
  };
}

/** A POST that writes an order through plain mysql2, and then its payment. */
export interface Pair extends Plan {
  readonly orderBy: 'promise' | 'callback';
  /** Whether a middleware writes the order, and leaves the payment to the handler. */
  readonly inMiddleware: boolean;
  /** How long the database takes over the order. */
  readonly orderMs: number;
  /** The pause between the two. */
  readonly workMs: number;
  readonly paymentBy: 'mysql2' | 'fetch';
}

/** A service is shut down as soon as it has been sent this many. */
export const PAIRS_PER_SERVICE = 250;

export function pairFor(seed: number, id: number): Pair {
  const below = dice(seed, id);
  const time = (): number => below(below(12) === 0 ? 750 : 40);
  // Some of a service's last are still at work when all its connections have closed.
  const outlasts = PAIRS_PER_SERVICE - (id % PAIRS_PER_SERVICE) <= 40 && below(2) === 0;
  return {
    id,
    entry: 0,
    method: 'POST',
    conduct: below(10) === 0 ? 'hangsUp' : 'waits',
    patienceMs: below(200),
    headers: headers(below),
    steps: [],
    orderBy: below(3) === 0 ? 'callback' : 'promise',
    inMiddleware: below(4) === 0,
    orderMs: below(2) === 0 ? time() : 0,
    workMs: outlasts ? 2 * LIMIT_MS : time(),
    paymentBy: below(2) === 0 ? 'mysql2' : 'fetch',
  };
}

export function writeNumber(hop: number, which: 'first' | 'last'): number {
  return 2 * hop + (which === 'first' ? 0 : 1);
}

/** The numbers of all the writes that a transfer is made of. */
export function writesOf({ entry, steps }: Plan): number[] {
  return steps.flatMap(({ firstWriteBy }, hop) => {
    if (hop < entry) return [];
    const last = writeNumber(hop, 'last');
    return firstWriteBy ? [writeNumber(hop, 'first'), last] : last;
  });
}

/** A whole number from 0 up to, but not including, `bound`. */
type Dice = (bound: number) => number;

function headers(below: Dice): Plan['headers'] {
  const junk = (): string => JUNK[below(JUNK.length)] as string;
  switch (weighted(TIMEOUTS, below)) {
    case 'none':
      return {};
    case 'ample':
      return { 'X-Timeout-Ms': String(200 + below(2 * LIMIT_MS)) };
    case 'short':
      return { 'X-Timeout-Ms': String(Math.max(0, below(160) - 10)) };
    case 'junk':
      return { 'X-Timeout-Ms': junk(), 'X-Retry-Attempt': junk() };
  }
}

function weighted<Name extends string>(percentages: Record<Name, number>, below: Dice): Name {
  let roll = below(100);
  return (Object.keys(percentages) as Name[]).find(
    (name) => (roll -= percentages[name]) < 0,
  ) as Name;
}

function dice(seed: number, id: number): Dice {
  let state = scramble(scramble(seed) + id);
  return (bound) => scramble((state += 0x9e3779b9)) % bound;
}

/** MurmurHash3's finaliser. */
function scramble(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return (value ^ (value >>> 16)) >>> 0;
}
