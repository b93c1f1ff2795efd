// Envoy's side is played by the headers that its router filter documents.

import { withDeadline } from 'timebound';
import { deadlineFetch } from 'timebound/fetch';
import { never, serve } from '../../packages/core/test/support/servers';
import { steadyClock } from '../../packages/core/test/support/steady-clock';
import { expectAtMost, service } from './support/service';

const FROM_ENVOY = 'x-envoy-expected-rq-timeout-ms';
const TO_ENVOY = 'x-envoy-upstream-rq-timeout-ms';

test.each([
  [{ [FROM_ENVOY]: '5000' }, 5000],
  [{ [FROM_ENVOY]: '5000', 'X-Timeout-Ms': '3000' }, 3000],
  [{ [FROM_ENVOY]: '3000', 'X-Timeout-Ms': '5000' }, 3000],
  [{ [FROM_ENVOY]: '15000' }, 10_000],
])('takes the smallest of the limit and %j', async (headers, ms) => {
  const origin = await service((req, res) => res.json(req.deadline.remainingMs()), {
    header: ['X-Timeout-Ms', FROM_ENVOY],
  });

  expectAtMost(await (await fetch(origin, { headers })).json(), ms);
});

test.each([
  [
    "Envoy's limit on one try, which it may retry",
    { [FROM_ENVOY]: '300', 'X-Timeout-Ms': '5000' },
    null,
  ],
  ["Envoy's header alone, which may be for one try", { [FROM_ENVOY]: '300' }, null],
  [
    "the caller's whole time, passed on by Envoy",
    { [FROM_ENVOY]: '300', 'X-Timeout-Ms': '302' },
    '1',
  ],
  ["the caller's time, shorter than Envoy's", { [FROM_ENVOY]: '5000', 'X-Timeout-Ms': '300' }, '1'],
])('the marker on a 504 for %s', async (_name, headers, marker) => {
  // A request that ran out of time while it waited for a busy loop would be shed, with no marker.
  steadyClock();
  const origin = await service(never, { header: ['X-Timeout-Ms', FROM_ENVOY] });

  const reply = await fetch(origin, { headers });

  expect([reply.status, reply.headers.get('X-Deadline-Expired')]).toEqual([504, marker]);
});

describe('towards Envoy', () => {
  const call = deadlineFetch({ header: ['X-Timeout-Ms', TO_ENVOY] });

  test('sends the same whole number in both headers, in place of a forwarded one', async () => {
    const origin = await serve((req, res) => res.end(JSON.stringify(req.headers)));
    const forwarded = { headers: { [TO_ENVOY]: '60000' } };

    const sent: any = await withDeadline(5000.5, async () =>
      (await call(origin, forwarded)).json(),
    );

    expect(sent[TO_ENVOY]).toMatch(/^[1-9]\d*$/);
    expect(sent[TO_ENVOY]).toBe(sent['x-timeout-ms']);
    expectAtMost(sent[TO_ENVOY], 4950);
  });

  test('never sends the 0 that it reads as no limit', async () => {
    const received = jest.fn((_req, res) => res.end());
    const origin = await serve(received);

    await expect(withDeadline(50.9, () => call(origin))).rejects.toThrow('Deadline exceeded');
    expect(received).not.toHaveBeenCalled();
  });
});
