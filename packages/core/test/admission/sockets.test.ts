import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { currentDeadline, type DeadlineOptions } from '../../src';
import { admission } from '../../src/admission/admission';
import { createEntry } from '../../src/http';
import { EXPRESSES, KOAS } from '../support/frameworks';
import { expectQueuesToEmpty } from '../support/queues';
import { holdLoop, recordEvents, serve, until } from '../support/servers';
import { sendAtOnce } from '../support/visitors';

const request = (path: string, headers = '') => `GET ${path} HTTP/1.1\r\nHost: x\r\n${headers}\r\n`;

async function statusesOf(clients: Array<{ received: string }>) {
  await until(() => clients.every(({ received }) => received !== ''));
  return clients.map(({ received }) => Number(received.slice(9, 12)));
}

/** A limit of the service's own could be lengthened by those of the other tests in this process. */
const HURRIED = 'X-Timeout-Ms: 150\r\n';

beforeEach(() => until(() => !admission.overloaded));
expectQueuesToEmpty();

describe.each([EXPRESSES.at(-1)!, KOAS.at(-1)!])('admission on $name', ({ app }) => {
  /** A service on which every request but a health check computes for 20 ms. */
  async function busyService(options: DeadlineOptions) {
    const ran: string[] = [];
    const listener = app()
      .deadline(options)
      .handle(({ req }) => {
        ran.push(req.url!);
        if (req.url !== '/healthz') holdLoop(20);
        return 'done';
      });
    return { ran, origin: await serve(listener) };
  }

  const many = (count: number, headers = '') =>
    Array.from({ length: count }, (_, i) => request(`/${i}`, headers));

  test('sheds what cannot finish without running it, and keeps its connection', async () => {
    const events = recordEvents();
    const { ran, origin } = await busyService({ limitMs: 10_000 });
    const clients = await sendAtOnce(origin, many(30, HURRIED));
    const statuses = await statusesOf(clients);

    const shed = events.filter(({ stage }) => stage === 'queued');
    expect(shed.length).toBeGreaterThan(15);
    expect(ran.length).toBeLessThanOrEqual(30 - shed.length);

    const index = Number(shed[0]!.path.slice(1));
    const client = clients[index];
    expect(statuses[index]).toBe(504);
    expect(client!.received).not.toMatch(/connection: close|x-retry-exhausted/i);
    client!.socket.write(request('/again'));
    await until(() => client!.received.includes('done'));
  });

  test("does not say that the caller's time is spent, as another instance may be free", async () => {
    const { origin } = await busyService({ limitMs: 5000 });
    const hurried = request('/', 'X-Timeout-Ms: 100\r\n');
    const clients = await sendAtOnce(origin, Array(20).fill(hurried));
    expect(await statusesOf(clients)).toContain(504);
    expect(clients.filter(({ received }) => /x-deadline-expired/i.test(received))).toEqual([]);
  });

  test.each<[string, DeadlineOptions]>([
    ['a burst that fits', { limitMs: 10_000 }],
    ['admission: false', { limitMs: 100, admission: false }],
    ['a predicate that exempts', { limitMs: 100, admission: () => false }],
    ['enforce: false', { limitMs: 100, enforce: false }],
  ])('runs everything with %s', async (_name, options) => {
    const { ran, origin } = await busyService(options);
    await statusesOf(await sendAtOnce(origin, many(12)));
    expect(ran).toHaveLength(12);
  });

  test('answers a health check ahead of the queue', async () => {
    const { ran, origin } = await busyService({ limitMs: 10_000 });
    const statuses = await statusesOf(
      await sendAtOnce(origin, [...many(20, HURRIED), request('/healthz')]),
    );
    expect(statuses).toContain(504);
    expect(statuses.at(-1)).toBe(200);
    expect(ran.indexOf('/healthz')).toBeLessThan(3);
  });

  test('starts critical requests first, and sheds low ones first', async () => {
    const { ran, origin } = await busyService({ limitMs: 10_000 });
    const low = Array(20).fill(request('/low', `${HURRIED}X-Priority: low\r\n`));
    const urgent = request('/urgent', 'X-Priority: critical\r\n');
    const statuses = await statusesOf(await sendAtOnce(origin, [...low, request('/'), urgent]));
    expect(statuses.slice(-2)).toEqual([200, 200]);
    expect(statuses).toContain(504);
    expect(ran.filter((path) => path !== '/low')).toEqual(['/urgent', '/']);
  });

  describe('a route with a longer limit than the first deadline()', () => {
    async function serviceWithJobs() {
      const ran: string[] = [];
      const forJobs = createEntry({ limitMs: 30_000 });
      const listener = app()
        .deadline({ limitMs: 100 })
        .use(({ req, res }) => req.url!.startsWith('/jobs') && forJobs(req, res))
        .handle(({ req }) => (ran.push(req.url!), holdLoop(20), 'done'));
      return { ran, origin: await serve(listener) };
    }
    const jobs = (count: number) => Array.from({ length: count }, (_, i) => request(`/jobs/${i}`));

    test('waits under its own limit, while other routes are shed under theirs', async () => {
      const { origin } = await serviceWithJobs();
      await statusesOf(await sendAtOnce(origin, many(3)));
      const statuses = await statusesOf(await sendAtOnce(origin, [...many(20), ...jobs(10)]));
      expect(statuses.slice(0, 20)).toContain(504);
      expect(statuses.slice(20)).toEqual(Array(10).fill(200));
    });

    test('lets requests with less time go first, once it is known', async () => {
      const { ran, origin } = await serviceWithJobs();
      await statusesOf(await sendAtOnce(origin, jobs(6)));
      ran.length = 0;
      await statusesOf(await sendAtOnce(origin, [...jobs(10), request('/api')]));
      expect(ran.slice(0, 3)).toContain('/api');
    });

    test('leaves the limit of other routes as it is after a short wait', async () => {
      const events = recordEvents();
      createEntry({ limitMs: 30_000 });
      const listener = app()
        .deadline({ limitMs: 500 })
        .handle(() => (holdLoop(6), new Promise(() => {})));
      await statusesOf(await sendAtOnce(await serve(listener), many(3)));
      const expired = events.filter(({ type }) => type === 'request.expired');
      expect(expired.map(({ limitMs }) => limitMs)).toEqual([500, 500, 500]);
    });

    test('is still held to what its caller allows', async () => {
      const { origin } = await serviceWithJobs();
      const hurried = Array(20).fill(request('/jobs/1', HURRIED));
      expect(await statusesOf(await sendAtOnce(origin, hurried))).toContain(504);
    });
  });

  test('does not run a request whose caller left while it waited', async () => {
    const events = recordEvents();
    const { ran, origin } = await busyService({ limitMs: 10_000 });
    const clients = await sendAtOnce(origin, many(12));
    clients.pop()!.socket.destroy();
    await statusesOf(clients);
    await until(() => events.some(({ type }) => type === 'request.disconnected'));
    expect(ran).toHaveLength(11);
  });

  test('runs a request whose response was begun while it waited', async () => {
    const listener = app()
      .deadline({ limitMs: 60 })
      .handle(({ res }) => void (holdLoop(20), res.end('done')));
    const origin = await serve((req, res) => {
      listener(req, res);
      res.flushHeaders();
    });
    const clients = await sendAtOnce(origin, many(10));
    await until(() => clients.every(({ received }) => received.includes('done')));
  });

  test('keeps the body of a write that must outlive its caller', async () => {
    const bodies: string[] = [];
    const listener = app()
      .deadline({ limitMs: 10_000, cancelOnDisconnect: false })
      .handle(async ({ req }) => {
        if (req.method === 'POST') req.on('data', (chunk) => bodies.push(String(chunk)));
        else holdLoop(20);
        return 'done';
      });
    const post = 'POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nnote';
    const clients = await sendAtOnce(await serve(listener), [...many(8), post]);
    clients.pop()!.socket.end();
    await statusesOf(clients);
    expect(bodies).toEqual(['note']);
  });

  test('keeps pipelined requests in order while it sheds', async () => {
    const { ran, origin } = await busyService({ limitMs: 10_000 });
    const [client] = await sendAtOnce(origin, [many(20, HURRIED).join('')]);
    await until(() => client!.received.match(/HTTP\/1.1 \d{3}/g)?.length === 20);
    expect(client!.received).toContain(' 504 ');
    const order = ran.map((path) => Number(path.slice(1)));
    expect(order).toEqual(order.toSorted((a, b) => a - b));
  });

  test('gives a queued request its own contexts and its whole body', async () => {
    const requestId = new AsyncLocalStorage<string>();
    const listener = app()
      .deadline({ limitMs: 10_000 })
      .handle(async ({ req, deadline }) => {
        const own = currentDeadline() === deadline;
        let body = '';
        req.on('data', (chunk) => (body += chunk));
        holdLoop(10);
        await once(req, 'end');
        return `<${requestId.getStore()} ${own} ${body}>`;
      });
    const origin = await serve((req, res) => {
      // A logger that counts bytes sets the body flowing before the request is queued.
      req.on('data', () => {});
      requestId.run(req.url!, listener, req, res);
    });
    const post = (i: number) =>
      `POST /${i}0 HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\n\r\nbody${i}`;
    const clients = await sendAtOnce(
      origin,
      Array.from({ length: 8 }, (_, i) => post(i)),
    );
    await statusesOf(clients);
    clients.forEach(({ received }, i) => expect(received).toContain(`</${i}0 true body${i}>`));
  });
});
