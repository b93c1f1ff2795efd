import { once } from 'node:events';
import net from 'node:net';
import type { DeadlineOptions } from '../../src';
import { door as theDoor } from '../../src/door/the-door';
import { LONG_MS, SERVERS, setLimit, type Visit } from '../support/frameworks';
import { expectQueuesToEmpty } from '../support/queues';
import { afterTest, never, serve, sleep, until } from '../support/servers';
import { begin, pipelined } from '../support/visitors';
import { client, keepSending, newPath, watchDoor } from './support';

jest.setTimeout(30_000);
expectQueuesToEmpty();

const LIMIT_MS = 300;
const EXPRESS = SERVERS.find(({ name }) => name === 'Express 5')!;

/** A service whose route at `path` hangs until it is given other work. Any other answers at once. */
async function service(server = EXPRESS, options: Partial<DeadlineOptions> = {}, path = newPath()) {
  const ran: string[] = [];
  const state = { work: never as (visit: Visit) => unknown };
  const listener = server.listener({ limitMs: LIMIT_MS, ...options }, (visit) => {
    ran.push(visit.req.url!);
    return visit.req.url!.startsWith(path) ? state.work(visit) : 'other';
  });
  const origin = await serve(listener);
  const { one, many } = client(origin);
  const door = watchDoor(path);
  const fail = (options = {}) =>
    keepSending(
      () => one(path, options),
      () => door.limited().length > 0,
    );
  const count = (url: string) => ran.filter((each) => each === url).length;
  return { path, origin, ran, count, state, one, many, door, fail };
}

describe.each(SERVERS)('on $name', (server) => {
  test.each([
    ['returns a promise', never, async () => 'done'],
    ['does not', () => {}, ({ res }: Visit) => void setImmediate(() => res.end('done'))],
  ])('a route whose handler %s is limited while it hangs', async (_name, hangs, answers) => {
    const { path, count, state, one, many, door } = await service(server);
    state.work = hangs;
    const statusesAll = keepSending(
      () => one(path),
      () => door.lifted().length > 0,
    );
    await until(() => door.limited().length > 0, 20_000);
    expect(door.limited()[0]).toEqual({
      type: 'door.limited',
      routes: [`GET ${path}`],
      reason: 'unanswered',
    });

    const [statuses] = await Promise.all([many(20, `${path}?burst`), many(20, '/about')]);
    expect(statuses).toEqual(Array(20).fill(504));
    expect(count(`${path}?burst`)).toBeLessThan(10);
    expect(door.shed().length).toBeGreaterThan(10);
    expect(count('/about')).toBe(20);

    state.work = answers;
    expect(await statusesAll).toContain(200);
    await many(20, `${path}?again`);
    expect(count(`${path}?again`)).toBe(20);
  });
});

describe('the door lets past', () => {
  test('a caller with a write under way', async () => {
    const { path, count, many, fail } = await service();
    await fail();
    void many(20, `${path}?burst`, { headers: { 'X-Write-Under-Way': '1' } });
    await until(() => count(`${path}?burst`) === 20);
  });

  test('what the admission option exempts', async () => {
    const admission = (req: any) => !req.url.endsWith('?burst');
    const { path, count, many, fail } = await service(EXPRESS, { admission });
    await fail();
    await many(20, `${path}?burst`);
    expect(count(`${path}?burst`)).toBe(20);
  });

  test.each<[string, Partial<DeadlineOptions>, string]>([
    ['everything under admission: false', { admission: false }, newPath()],
    ['everything under enforce: false', { enforce: false }, newPath()],
    ['health checks', {}, '/readyz'],
  ])('%s', async (_name, options, path) => {
    const { count, state, one, door } = await service(EXPRESS, options, path);
    state.work = () => sleep(2 * LIMIT_MS).then(() => 'late');
    let sent = 0;
    await keepSending(
      () => (sent++, one(path)),
      () => sent === 18,
      60,
    );
    expect(count(path)).toBe(18);
    expect(door.limited()).toEqual([]);
  });
});

describe('a healthy route is not limited', () => {
  test('for other callers, by one that gives it too little time', async () => {
    const { path, count, many, fail } = await service();
    await fail({ headers: { 'X-Timeout-Ms': '60' } });
    await many(20, `${path}?burst`);
    expect(count(`${path}?burst`)).toBe(20);
  });

  test('by a client that hangs up', async () => {
    const { path, origin, ran, state, door } = await service(EXPRESS, { limitMs: 1500 });
    const visits: Array<ReturnType<typeof begin>> = [];
    state.work = () => void visits.shift()!.req.destroy();
    await keepSending(
      async () => visits.push(begin(origin + path)),
      () => ran.length >= 50,
    );
    await until(() => visits.length === 0);
    expect(door.limited()).toEqual([]);
  });

  test('by slow uploads', async () => {
    const { path, origin, ran, state, door } = await service();
    state.work = ({ req }) => once(req.resume(), 'end').then(() => 'stored');
    const upload = () => begin(origin + path, { method: 'POST' }).reply;
    const replies = await keepSending(upload, () => ran.length >= 30);
    expect(new Set(replies.map(({ status }) => status))).toEqual(new Set([504]));
    expect(door.limited()).toEqual([]);
  });

  test.each(['POST', 'GET'])('by outsiders who hold back the body of a %s', async (method) => {
    const { path, origin, ran, state, door } = await service();
    const headers = { 'X-Forwarded-For': '203.0.113.9', 'Content-Length': 1 };
    const uploads = new Map<string, ReturnType<typeof begin>>();
    // Timed from the handler's start, so that the body is late however slow the machine is.
    state.work = ({ req }) =>
      void sleep(0.7 * LIMIT_MS).then(() => uploads.get(req.url!)!.req.end('!'));
    function upload() {
      const url = `${path}?${uploads.size}`;
      uploads.set(url, begin(origin + url, { method, headers }));
      return uploads.get(url)!.reply;
    }
    await keepSending(upload, () => ran.length >= 30);
    expect(door.limited()).toEqual([]);
  });

  test('by writes that outlast its limit, and whose callers wait for the outcome', async () => {
    const { path, ran, state, one, door } = await service();
    const headers = { 'X-Timeout-Ms': 20_000, 'X-Timeout-Grace-Ms': 10_000 };
    state.work = () => sleep(LIMIT_MS + 50).then(() => 'stored');
    const write = () => one(path, { method: 'POST', headers });
    const statuses = await keepSending(write, () => ran.length >= 40);
    expect(new Set(statuses)).toEqual(new Set([200]));
    expect(door.limited()).toEqual([]);
  });

  test('by writes that outlast its limit, and whose callers have left at once', async () => {
    const { path, origin, ran, state, door } = await service(EXPRESS, { limitMs: 1000 });
    const visits: Array<ReturnType<typeof begin>> = [];
    let expired = 0;
    state.work = ({ deadline }) => {
      visits.shift()!.req.destroy();
      deadline.signal.addEventListener('abort', () => expired++);
    };
    await keepSending(
      async () =>
        visits.push(begin(origin + path, { method: 'POST', headers: { 'Content-Length': 0 } })),
      () => ran.length >= 40,
    );
    await until(() => expired >= 40);
    expect(door.limited()).toEqual([]);
  });
});

test("a catch-all's late 500s are losses too", async () => {
  const { state, fail } = await service(EXPRESS, { limitMs: 600 });
  state.work = ({ res }) => void setTimeout(() => res.status(500).end(), 350);
  expect(await fail()).toContain(500);
});

test('streams hold no slot once they have begun', async () => {
  const { path, count, state, many, door, fail } = await service(EXPRESS, { limitMs: 1000 });
  await fail();
  state.work = ({ res }) => void res.write('data: hello\n\n');
  await keepSending(
    () => many(1, `${path}?first`),
    () => count(`${path}?first`) > 0,
  );
  expect(await many(30, path)).toEqual(Array(30).fill(200));
  expect(door.lifted().filter(({ reason }) => reason === 'useless')).toEqual([]);
});

test('a route whose streams outlast its limit is not limited', async () => {
  const { path, state, many, door } = await service(EXPRESS, { limitMs: LONG_MS });
  state.work = async (visit) => {
    visit.res.write('data: hello\n\n');
    setLimit(visit, 20);
    await sleep(60);
    visit.res.end();
  };
  for (let round = 0; round < 8; round++) {
    expect(await many(20, path)).toEqual(Array(20).fill(200));
    await sleep(40);
  }
  expect(door.limited()).toEqual([]);
});

describe('a request that waits at the door', () => {
  /** A limited route whose slot is taken by a request that the test can answer. */
  async function blocked(method = 'GET') {
    const limited = await service(EXPRESS, { limitMs: 1500 });
    const { path, state, count, one, fail } = limited;
    await fail({ method });
    let release!: () => void;
    const held = new Promise<string>((resolve) => (release = () => resolve('done')));
    state.work = () => held;
    await keepSending(
      async () => void one(`${path}?first`, { method }),
      () => count(`${path}?first`) > 0,
      100,
    );
    const waitersBefore = theDoor.waiting;
    const waits = (more: number) => until(() => theDoor.waiting >= waitersBefore + more);
    return { ...limited, release, waits };
  }

  test('starts before the requests that are pipelined behind it', async () => {
    const { path, origin, ran, release, waits } = await blocked();
    const paths = [`${path}?a`, '/about', `${path}?b`, '/terms'];
    const { statuses } = await pipelined(origin, paths);
    await waits(1);
    release();
    await until(() => statuses().length === 4);
    expect(ran.filter((url) => paths.includes(url))).toEqual(paths);
  });

  test('is dropped if it is a read and its caller leaves', async () => {
    const { path, origin, count, one, release, waits } = await blocked();
    const { socket } = await pipelined(origin, [`${path}?gone`]);
    await waits(1);
    await once(socket.end().resume(), 'close');
    release();
    expect(await one(path)).toBe(200);
    expect(count(`${path}?gone`)).toBe(0);
  });

  test('keeps its body if it is a write and its caller leaves', async () => {
    const { path, origin, state, release, waits } = await blocked('POST');
    const socket = net.connect(Number(new URL(origin).port), '127.0.0.1');
    afterTest(() => socket.destroy());
    socket.end(`POST ${path} HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nnote`);
    await waits(1);
    let body = '';
    state.work = ({ req }) => (req.on('data', (chunk) => (body += chunk)), 'done');
    release();
    await until(() => body === 'note');
  });

  test('goes first if it is critical', async () => {
    const { path, ran, one, many, release, waits } = await blocked();
    const urgent = one(`${path}?urgent`, { headers: { 'X-Priority': 'critical' } });
    await waits(1);
    const others = many(5, `${path}?other`);
    await waits(6);
    release();
    await Promise.all([urgent, others]);
    expect(ran.find((url) => /urgent|other/.test(url))).toBe(`${path}?urgent`);
  });
});
