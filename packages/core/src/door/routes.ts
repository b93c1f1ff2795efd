// What is known of a request's route before any router has seen it: whether it is limited at the
// door, and whether it has a `deadline()` of its own. A route is a method and a path in which only
// the segments that are known to be names are kept, as in `GET /orders/*`.

import { processWide } from '../support/process-wide';
import { RecentMap } from '../support/recent-map';
import { Lane } from './door';

/** Paths are the callers' to choose, so each table holds at most twice this many. */
const ROUTES_KEPT = 500;
const NAMES_KEPT = 500;
const CANDIDATES_KEPT = 50;
const MAX_PATH_LENGTH = 200;

/** With no router to ask, a segment is a name if it is seen this often before it is forgotten. */
const SIGHTINGS = 3;

/** Of this many requests before the first loss, a segment that this many had is a name too. */
const URLS_KEPT = 256;
const COMMON = 5;

const ID = /\d/;

/** What stands for a segment that is no id, and not known to be a name. No path has one. */
const UNKNOWN = '?';

const longest = processWide('longestLimit', () => ({ ms: 0, finiteMs: 0 }));

/** Notes the limit of a new `deadline()`. */
export function declareLimit(limitMs: number): void {
  longest.ms = Math.max(longest.ms, limitMs);
  if (limitMs !== Infinity) longest.finiteMs = Math.max(longest.finiteMs, limitMs);
}

export function isAnyLimitOver(limitMs: number): boolean {
  return longest.ms > limitMs;
}

/**
 * The limit that a route is given until its own is known. It is never an unlimited one, since that
 * would turn shedding off for every new path.
 */
export function longestLimitMs(): number {
  return longest.finiteMs;
}

export class Route {
  /** The limit that its requests end under, once one has. */
  limitMs: number | undefined;
  /** Whether it may stand for several routes. */
  readonly isGuess: boolean;
  private readonly lanes = new Map<number, Lane>();

  constructor(private readonly key: string) {
    this.isGuess = key.includes(UNKNOWN);
  }

  /** The lane of the callers who give it `callerMs`, to within a factor of √2. */
  laneOf(callerMs: number): Lane {
    const byCaller = callerMs < (this.limitMs ?? Infinity);
    const rank = byCaller ? Math.ceil(2 * Math.log2(callerMs + 1)) : Infinity;
    const lane = this.lanes.get(rank) ?? new Lane(this.key.replaceAll(UNKNOWN, '*'));
    this.lanes.set(rank, lane);
    return lane;
  }

  /**
   * A request may end before it meets its route's `deadline()`, so the longest limit counts. For a
   * guess the latest does, or one export would put off the 504s of all that it is taken for.
   */
  learnLimit(limitMs: number): void {
    this.limitMs = this.isGuess ? limitMs : Math.max(this.limitMs ?? 0, limitMs);
  }
}

/** What a request has shown by its end. */
export interface Lesson {
  readonly method: string;
  readonly path: string;
  /** What the router matched, which tells names from parameters at first sight. */
  readonly pattern: string | undefined;
  readonly limitMs: number;
  readonly callerMs: number;
  /** How long it took, if it was answered. */
  readonly answerMs: number | undefined;
}

/**
 * The latest URLs that were served, kept unread. Trouble would otherwise begin with no name known,
 * and `/about` be limited along with `/:slug`.
 */
export class ServedUrls {
  private readonly urls: string[] = [];
  private next = 0;

  add(url: string): void {
    this.urls[this.next] = url;
    this.next = (this.next + 1) % URLS_KEPT;
  }

  take(): string[] {
    this.next = 0;
    return this.urls.splice(0);
  }
}

/** The routes behind one `deadline()`. */
export class Routes {
  private readonly names = new RecentMap<string, true>(NAMES_KEPT, () => true);
  private readonly candidates = new RecentMap<string, { sightings: number }>(
    CANDIDATES_KEPT,
    () => ({ sightings: 0 }),
  );
  private readonly routes = new RecentMap(ROUTES_KEPT, (key: string) => new Route(key));

  find(method: string | undefined, path: string): Route {
    const masked = segmentsOf(path).map((segment) => {
      if (segment === '' || this.names.get(segment)) return segment;
      return ID.test(segment) ? '*' : UNKNOWN;
    });
    return this.routes.obtain(`${method} ${masked.join('/')}`);
  }

  /** @returns The request's lane, which may be a new one if it has taught a name. */
  learn({ method, path, pattern, limitMs, callerMs, answerMs }: Lesson): Lane {
    const before = this.find(method, path).laneOf(callerMs);
    const standsOut = answerMs !== undefined && before.standsOut(answerMs);
    // A popular slug that became a route of its own would slip out from under its limit.
    if (!before.limit || standsOut) this.learnNames(path, pattern, standsOut);
    const route = this.find(method, path);
    route.learnLimit(limitMs);
    return route.laneOf(callerMs);
  }

  learnCommonNames(urls: readonly string[]): void {
    const counts = new Map<string, number>();
    for (const segment of urls.flatMap((url) => segmentsOf(url.replace(/[?#].*/s, '')))) {
      const count = (counts.get(segment) ?? 0) + 1;
      counts.set(segment, count);
      if (count === COMMON && !ID.test(segment)) this.names.obtain(segment);
    }
  }

  /** @param standsOut Whether the request has fared so unlike its lane's others that it is not one. */
  private learnNames(path: string, pattern: string | undefined, standsOut: boolean): void {
    const literals = segmentsOf(pattern ?? '');
    const guesses = pattern === undefined || pattern.includes('*');
    for (const segment of segmentsOf(path)) {
      const mayBeName = guesses && !ID.test(segment);
      if (literals.includes(segment) || (mayBeName && (standsOut || this.keepsComing(segment)))) {
        this.names.obtain(segment);
      }
    }
  }

  private keepsComing(segment: string): boolean {
    return ++this.candidates.obtain(segment).sightings >= SIGHTINGS;
  }
}

function segmentsOf(path: string): string[] {
  return path.slice(0, MAX_PATH_LENGTH).toLowerCase().split('/');
}
