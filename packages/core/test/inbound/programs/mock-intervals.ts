// Import this first: timebound binds `setInterval` when it is loaded.

import { mock } from 'node:test';

mock.timers.enable({ apis: ['setInterval'] });

export const advanceIntervals = (elapsedMs: number) => mock.timers.tick(elapsedMs);
