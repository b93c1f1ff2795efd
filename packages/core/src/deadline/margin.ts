/** The time that a hop keeps back from its callee, to write its own reply. */
export const DEFAULT_MARGIN_MS = 50;

/** How long past its deadline a write is seen through. */
export const DEFAULT_GRACE_MS = 10_000;
