import { startExample } from './support/run';

test('serves expiries, the time left and the time used to Prometheus, by route and never by URL', async () => {
  const example = await startExample('metrics.ts');
  const { origin } = example;

  expect(await (await fetch(`${origin}/reports/1`)).json()).toEqual({ id: '1' });
  for (const id of ['alpha', 'beta']) {
    const reply = await fetch(`${origin}/reports/${id}`, { headers: { 'X-Timeout-Ms': '200' } });
    expect(reply.status).toBe(504);
  }

  await fetch(`${origin}/metrics`);
  const text = await (await fetch(`${origin}/metrics`)).text();
  expect(text).toMatch(/^timebound_request_expired_total\{.*http_route="\/reports\/:id".*\} 2$/m);
  expect(text).toMatch(/^timebound_request_time_left_count\{.*timebound_limit="local".*\} 1$/m);
  expect(text).toMatch(/^timebound_request_time_left_bucket\{.*"caller".*le="0.25"\} 2$/m);
  expect(text).toMatch(
    /^timebound_request_limit_used_bucket\{(?=.*"\/reports\/:id").*timebound_limit="local".*le="1"\} 1$/m,
  );
  expect(text).not.toMatch(/alpha|beta/);
  expect(example.output).toBe(`listening on ${origin}\n`);
});
