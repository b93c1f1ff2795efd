/** How much a request matters when there is not room for all. Higher goes first, and is shed last. */
export type Priority = 'critical' | 'normal' | 'low';

/** Every priority, the highest first. */
export const PRIORITIES: readonly Priority[] = ['critical', 'normal', 'low'];
