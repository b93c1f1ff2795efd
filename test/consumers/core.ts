import { ok, rejects, strictEqual } from 'node:assert';
import { currentDeadline, DeadlineExceededError, onEvent, withDeadline } from 'timebound';
import { deadlineFetch } from 'timebound/fetch';
import { withServer } from './listen.js';

const fetch = deadlineFetch();
const seen: string[] = [];
onEvent((event) => void seen.push(event.type));

void withServer(
  (req, res) => req.url === '/' && res.end(req.headers['x-timeout-ms']),
  async (origin) => {
    const told: string = await withDeadline(5000, async (deadline) => {
      strictEqual(currentDeadline(), deadline);
      return (await fetch(origin)).text();
    });
    ok(Number(told) > 0 && Number(told) <= 4950);

    await rejects(fetch(`${origin}/stall`, { deadline: { timeoutMs: 50 } }), DeadlineExceededError);
    ok(seen.includes('call.expired'));
    // @ts-expect-error -- a limit is a number
    await rejects(fetch(origin, { deadline: { timeoutMs: '1s' } }), /timeoutMs/);
    console.log('ok');
  },
);
