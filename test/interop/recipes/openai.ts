import OpenAI from 'openai';
import { deadlineFetch } from 'timebound/fetch';

export const openai = new OpenAI({
  fetch: deadlineFetch({ propagate: false, idempotent: true, graceMs: 0, timeoutMs: 600_000 }),
  maxRetries: 0,
});
