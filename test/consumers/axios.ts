import { ok, rejects } from 'node:assert';
import axios, { AxiosError } from 'axios';
import { isDeadlineExceeded, withDeadline } from 'timebound';
import { deadlineInterceptor } from 'timebound/axios';
import { withServer } from './listen.js';

const client = axios.create({ proxy: false });
client.interceptors.request.use(deadlineInterceptor());

void withServer(
  (req, res) => req.url === '/' && res.end(req.headers['x-timeout-ms']),
  async (origin) => {
    const { data: toldMs } = await withDeadline(5000, () => client.get<number>(origin));
    ok(toldMs > 0 && toldMs <= 4950);

    await rejects(
      client.get(`${origin}/stall`, { deadline: { timeoutMs: 50 } }),
      (error) => error instanceof AxiosError && isDeadlineExceeded(error),
    );
    await client.get(origin, { deadline: false });
    // @ts-expect-error -- a limit is a number
    await rejects(client.get(origin, { deadline: { timeoutMs: '1s' } }), /timeoutMs/);
    console.log('ok');
  },
);
