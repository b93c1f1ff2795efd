import { now } from '../deadline/clock';
import { RollingCount } from '../support/rolling-count';

const HEALTH_PATHS = [
  ...['/health', '/healthz', '/healthcheck', '/health-check', '/_health', '/api/health'],
  ...['/live', '/livez', '/health/live', '/ready', '/readyz', '/health/ready'],
  ...['/ping', '/status', '/up', '/metrics'],
];

/** Every request that makes a call is tried against this, and most fail at their first letters. */
const HEALTH_URL = new RegExp(`^(?:${HEALTH_PATHS.join('|')})/?(?:\\?|$)`, 'i');

/** Enough for several probes and balancers, and too few to matter if the path is a busy route's. */
const PER_SECOND = 20;

const recent = new RollingCount(1000, 'high');

interface Target {
  readonly method?: string | undefined;
  readonly url?: string | undefined;
  readonly originalUrl?: string | undefined;
}

/**
 * Whether a request is critical as a health check; to be asked once. Shedding those would get a busy
 * instance restarted, and pass its load to the others.
 */
export function passesAsHealthCheck(req: Target | undefined): boolean {
  if (req?.method !== 'GET' && req?.method !== 'HEAD') return false;
  if (!HEALTH_URL.test(req.originalUrl ?? req.url ?? '')) return false;
  const time = now();
  if (recent.count(time) >= PER_SECOND) return false;
  recent.add(time);
  return true;
}
