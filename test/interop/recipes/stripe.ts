import { randomUUID } from 'node:crypto';
import Stripe from 'stripe';
import { deadlineFetch } from 'timebound/fetch';

const send = deadlineFetch({ propagate: false });

// With its own retries off, stripe 21 and earlier send no key, and a POST needs one to be retried.
const sendWithKey: typeof fetch = (url, init) => {
  const headers = new Headers(init?.headers);
  if (init?.method === 'POST' && !headers.has('Idempotency-Key')) {
    headers.set('Idempotency-Key', randomUUID());
  }
  return send(url, { ...init, headers });
};

export const stripe = new Stripe(process.env.STRIPE_SECRET_KEY!, {
  httpClient: Stripe.createFetchHttpClient(sendWithKey),
  maxNetworkRetries: 0,
});
