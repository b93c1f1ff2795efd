import { deadline } from 'timebound/express';

export const connectDeadline = deadline({
  limitMs: 1000,
  header: ['X-Timeout-Ms', 'connect-timeout-ms'],
  onTimeout: () => ({ body: { code: 'deadline_exceeded' } }),
});
