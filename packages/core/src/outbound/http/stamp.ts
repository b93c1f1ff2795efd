import {
  PRIORITY_KEY,
  RETRY_ATTEMPT_KEY,
  TIMEOUT_GRACE_KEY,
  WRITE_UNDER_WAY_KEY,
} from '../../wire/markers';
import { type Announcement, requestHeaders } from '../../wire/write';

const MARKERS = new Set([RETRY_ATTEMPT_KEY, TIMEOUT_GRACE_KEY, WRITE_UNDER_WAY_KEY]);

/** Our part of a request's headers. */
export class Stamp {
  readonly add: Record<string, string>;

  /**
   * @param allowed Whether this host gets our headers.
   * @param ownsPriority Whether `X-Priority` is ours here. Vendors use that name too.
   */
  constructor(
    private readonly told: Announcement,
    allowed: boolean,
    private readonly ownsPriority: boolean,
  ) {
    this.add = allowed ? requestHeaders(told) : {};
  }

  /** Whether a header must be removed first: a forwarded copy of ours is out of date. */
  replaces(name: string, value: unknown): boolean {
    const { names, priority } = this.told;
    const key = name.toLowerCase();
    if (key !== PRIORITY_KEY) return MARKERS.has(key) || names.some((header) => header.key === key);
    // A forwarded `critical` may be an outsider's claim, which the callee would take for ours.
    return this.ownsPriority && (priority !== 'normal' || /critical/i.test(String(value)));
  }
}
