/** Deep enough for any real wrapping, and an end to chains that loop. */
const MAX_DEPTH = 16;

/** The same in every version, since another installed copy may have raised the error. */
const SOURCE = Symbol.for('timebound.v1.source');

interface Wrapper {
  cause?: unknown;
  /** Stripe's SDK, for a request that failed. */
  detail?: unknown;
  /** Stripe's SDK, for a body that could not be read. */
  exception?: unknown;
  /** The same, up to version 21. */
  raw?: { exception?: unknown };
  /** TypeORM. */
  driverError?: unknown;
  /** Sequelize. */
  original?: unknown;
  /** Prisma. */
  meta?: { [SOURCE]?: unknown };
  errors?: unknown;
  code?: unknown;
  config?: { signal?: { reason?: unknown } };
}

/** The first error that passes `test`, from `error` down through whatever it wraps. */
export function findCause<Found = Error>(
  error: unknown,
  test: (candidate: Record<PropertyKey, unknown>) => boolean,
): Found | undefined {
  let candidate = error;
  for (let depth = 0; depth < MAX_DEPTH; depth++) {
    if (typeof candidate !== 'object' || candidate === null) return undefined;
    if (test(candidate as Record<PropertyKey, unknown>)) return candidate as Found;
    candidate = wrappedBy(candidate);
  }
  return undefined;
}

/**
 * Prisma replaces any error that has a `code` with one of its own, which has no `cause` and keeps
 * only the code, the message and a copy of `meta`. So `error`, or any error of which it is the
 * prototype, gets a `meta` that leads back to it, and that JSON leaves out.
 */
export function keepTraceable<Traced extends object>(error: Traced): Traced {
  return Object.defineProperty(error, 'meta', {
    configurable: true,
    get(this: object): object {
      return { [SOURCE]: this };
    },
    set(this: object, value: unknown): void {
      const plain = { value, configurable: true, enumerable: true, writable: true };
      Object.defineProperty(this, 'meta', plain);
    },
  });
}

function wrappedBy(error: Wrapper): unknown {
  // axios drops the reason of the signal that cancelled it, but still holds the signal.
  const abortReason = error.code === 'ERR_CANCELED' ? error.config?.signal?.reason : undefined;
  // The last member of an AggregateError is the one that ended `Promise.any` or a connect.
  const last: unknown = Array.isArray(error.errors) ? error.errors.at(-1) : undefined;
  const byOrm = error.driverError ?? error.original;
  const byStripe = error.exception ?? error.raw?.exception ?? error.detail;
  // An error of our own has the same `meta` as Prisma's copy of it.
  const source = error.meta?.[SOURCE];
  const byPrisma = source === error ? undefined : source;
  return abortReason ?? error.cause ?? last ?? byOrm ?? byPrisma ?? byStripe;
}
