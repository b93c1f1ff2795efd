import { MAX_QUEUED } from '../../src/admission/admission';
import {
  cpuOf,
  type Offer,
  type Setting,
  simulate,
  traffic,
  usefulShare,
  type Work,
} from './simulation';

const cpu = (ms: number) => ({ cpu: ms });
const io = (ms: number) => ({ io: ms });
const lost = (fates: Array<{ inTime: boolean }>) => fates.filter(({ inTime }) => !inTime).length;
const every = (everyMs: number, ms: number) =>
  Array.from({ length: 10_000 / everyMs }, (_, i) => ({ at: i * everyMs, ms }));

function overload(offer: Omit<Offer, 'at'>, load = 3) {
  return traffic((load * 1000) / cpuOf(offer.work), 6000, () => offer);
}

describe('under overload', () => {
  const afterIo = [io(20), cpu(5)];
  const tenQueries = [cpu(2), ...Array.from({ length: 10 }, () => [io(1), cpu(0.3)]).flat()];

  test.each<[string, number, Omit<Offer, 'at'>, Setting?]>([
    ['CPU work', 0.93, { work: [cpu(5)] }],
    ['CPU work on new connections', 0.85, { work: [cpu(5)], fresh: true }],
    [
      'CPU work after a pause, on a pool that grows',
      0.88,
      { work: [cpu(5)] },
      { pool: 8, blocks: [{ at: 0, ms: 300 }] },
    ],
    ['handlers of 150 ms', 0.85, { work: [cpu(150)], allowedMs: 1000 }],
    ['CPU before I/O', 0.9, { work: [cpu(5), io(50)] }],
    ['CPU after I/O', 0.9, { work: afterIo }],
    ['CPU after I/O on new connections', 0.75, { work: afterIo, fresh: true }],
    ['CPU after long I/O', 0.78, { work: [io(200), cpu(5)], allowedMs: 600 }],
    ['150 ms of CPU after I/O', 0.7, { work: [io(20), cpu(150)], allowedMs: 1000 }],
    ['CPU between two I/O steps', 0.8, { work: [io(2), cpu(5), io(30)] }],
    ['CPU spread over many steps', 0.85, { work: [io(5), cpu(2), io(10), cpu(2), io(5), cpu(2)] }],
    ['CPU on both sides of a quick query', 0.93, { work: [cpu(3), io(1), cpu(2)] }],
    ['CPU between ten quick queries', 0.6, { work: tenQueries }],
    ['clients that hang up early', 0.9, { work: [cpu(5)], allowedMs: 2000, patienceMs: 250 }],
    ['such clients, and CPU after I/O', 0.75, { work: afterIo, allowedMs: 2000, patienceMs: 250 }],
  ])('spends its time on answers that are in time: %s', (...[, share, offer, setting]) => {
    expect(usefulShare(simulate(overload(offer), setting))).toBeGreaterThan(share);
  });

  test.each<[string, Work]>([
    ['at once', [cpu(5)]],
    ['after I/O', afterIo],
  ])('answers critical requests beside low ones, with CPU work %s', (_name, work) => {
    const critical = traffic(60, 6000, () => ({ work, priority: 'critical' }), { seed: 2 });
    const fates = simulate([...overload({ work, priority: 'low' }), ...critical]);
    const theirs = fates.filter(({ priority }) => priority === 'critical');
    expect(lost(theirs) / theirs.length).toBeLessThanOrEqual(0.01);
  });

  test('does so where the same model without admission answers next to nothing', () => {
    const fates = simulate(overload({ work: [cpu(5)] }), { admission: false });
    expect(usefulShare(fates)).toBeLessThan(0.1);
  });

  test.each([1.05, 1.3, 2])('holds at %f times capacity too', (load) => {
    expect(usefulShare(simulate(overload({ work: [cpu(5)] }, load)))).toBeGreaterThan(0.9);
  });

  test.each<[string, Work]>([
    ['at once', [cpu(5)]],
    ['after I/O', [io(20), cpu(5)]],
  ])('is not held up by long polls, with CPU work %s', (_name, work) => {
    const polls = traffic(100, 6000, () => ({ work: [io(5000)], allowedMs: 30_000 }), { seed: 2 });
    const fates = simulate([...overload({ work }), ...polls]);
    const isPoll = ({ allowedMs }: Offer) => allowedMs !== undefined;
    expect(usefulShare(fates.filter((fate) => !isPoll(fate)))).toBeGreaterThan(0.8);
    expect(lost(fates.filter(isPoll))).toBe(0);
  });

  test.each<[string, Work]>([
    ['at once', [cpu(5)]],
    ['after I/O', [io(20), cpu(5)]],
  ])('loses nothing once it is over, with CPU work %s', (_name, work) => {
    const after = traffic(1500, 3000, () => ({ work: [io(50)] }), { from: 6500 });
    const fates = simulate([...overload({ work }), ...after]);
    expect(lost(fates.filter(({ at }) => at >= 6500))).toBe(0);
  });

  test('does not start the dead requests of a full accept queue, though starting costs nothing', () => {
    const offers = overload({ work: [io(20), cpu(5), io(20)], fresh: true });
    const fates = simulate(offers, { blocks: [{ at: 1000, ms: 1000 }] });
    const dead = fates.filter(({ at, startedAt }) => at > 1000 && startedAt! > at + 250);
    expect(dead.length).toBeLessThan(100);
  });

  test('is not misled by the cheap requests that came before', () => {
    const before = traffic(3000, 1000, () => ({ work: [io(1)] }));
    const heavy = overload({ work: [io(20), cpu(5)] }).map((offer) => ({
      ...offer,
      at: offer.at + 1000,
    }));
    const firstSecond = simulate([...before, ...heavy]).filter(({ at }) => at >= 1000 && at < 2000);
    expect(firstSecond.length - lost(firstSecond)).toBeGreaterThan(150);
  });

  test('does not start a request whose time ran out before its alarm could ring', () => {
    const offer = { at: 0, work: [cpu(1)], allowedMs: 50, patienceMs: Infinity };
    expect(simulate([offer], { spinMs: 60 })[0]!.startedAt).toBe(undefined);
  });

  test('starts the requests of one connection in the order in which they came', () => {
    const pipelines = Array.from({ length: 5 }, () => ({}));
    const fates = simulate(
      traffic(600, 2000, (random) => ({
        work: [cpu(5)],
        pipeline: pipelines[Math.floor(random * 5)],
      })),
    );
    expect(lost(fates)).toBeGreaterThan(0);
    for (const pipeline of pipelines) {
      const starts = fates.flatMap((fate) =>
        fate.pipeline === pipeline ? (fate.startedAt ?? []) : [],
      );
      expect(starts.length).toBeGreaterThan(10);
      expect(starts).toEqual(starts.toSorted((a, b) => a - b));
    }
  });

  test('sheds from a connection that floods the queue, and not those before it', () => {
    const pipeline = {};
    const offer = { at: 0, work: [cpu(0.1)], allowedMs: Infinity };
    const others = Array.from({ length: 100 }, () => offer);
    const flood = Array.from({ length: MAX_QUEUED + 500 }, () => ({ ...offer, pipeline }));
    const fates = simulate([...others, ...flood]);
    expect(lost(fates)).toBeGreaterThan(0);
    expect(lost(fates.slice(0, 100))).toBe(0);
  });

  test('sheds the oldest at once when the queue is full', () => {
    const offer = { at: 0, work: [cpu(1)], allowedMs: Infinity };
    const fates = simulate(
      Array.from({ length: MAX_QUEUED + 500 }, () => offer),
      { pool: Infinity },
    );
    const ranAtOnce = fates.findIndex(({ startedAt }) => startedAt === undefined);
    expect(lost(fates)).toBe(500 - ranAtOnce);
    expect(lost(fates.slice(500))).toBe(0);
  });
});

describe('a healthy service', () => {
  const burst = (count: number, work: Work) =>
    Array.from({ length: count }, () => ({ at: 1000, work }));
  const steady = (perSecond: number, work: Work) => traffic(perSecond, 10_000, () => ({ work }));

  const scenes: Array<[string, Offer[], Setting?]> = [
    ['at 0.9 of capacity', steady(175, [cpu(5)])],
    ['at 0.7 of capacity, with CPU after I/O', steady(135, [io(20), cpu(5)])],
    ['with 800/s of pure I/O', steady(800, [io(100)])],
    ['whose I/O takes most of its time', steady(800, [io(220)])],
    ['with a burst that barely fits', [...steady(100, [cpu(5)]), ...burst(42, [cpu(5)])]],
    ['with a burst of 1,000 cheap requests', burst(1000, [io(100)])],
    [
      'with slow and fast routes',
      traffic(400, 10_000, (random) => ({ work: [cpu(random < 0.02 ? 40 : 0.2)] })),
    ],
    [
      'beside a job that takes most of the loop',
      steady(200, [io(5), io(12), io(12)]),
      { blocks: every(70, 60) },
    ],
    [
      'whose few heavy requests, after their I/O, sometimes meet',
      traffic(400, 20_000, (random) => ({
        work: random < 0.02 ? [io(5), cpu(60)] : [io(100)],
        allowedMs: 500,
      })),
    ],
    ['with some CPU after I/O, beside a job', steady(300, [io(10), cpu(0.6)]), { spinMs: 60 }],
    ['beside a job that yields every 40 ms', steady(600, [cpu(0.5)]), { spinMs: 40 }],
    ['that needs most of the loop, beside such a job', steady(1100, [cpu(0.5)]), { spinMs: 40 }],
    ['at 0.85 of capacity, beside a job that yields often', steady(165, [cpu(5)]), { spinMs: 10 }],
    [
      'at 0.85 of capacity, beside a job that yields seldom',
      steady(165, [cpu(5)]).map((offer) => ({ ...offer, allowedMs: 1000 })),
      { spinMs: 40 },
    ],
    ['beside a job that never lets the loop idle', steady(300, [io(10)]), { spinMs: 2 }],
    ['with slow I/O, beside such a job', steady(800, [io(200)]), { spinMs: 2 }],
    [
      'on new connections that never stop coming, beside such a job',
      steady(300, [cpu(1)]).map((offer) => ({ ...offer, fresh: true })),
      { spinMs: 2 },
    ],
    ['beside a job that blocks for 150 ms', steady(300, [io(20)]), { blocks: every(200, 150) }],
  ];

  test.each(scenes)('loses nothing %s', (...[, offers, setting]) => {
    expect(lost(simulate(offers, { pool: 2000, ...setting }))).toBe(0);
  });

  test('loses nothing to callers whose deadlines are too short', () => {
    const fates = simulate(
      traffic(170, 10_000, (random) => ({ work: [cpu(5)], allowedMs: random < 0.1 ? 10 : 1000 })),
    );
    expect(lost(fates)).toBeGreaterThan(0);
    expect(lost(fates.filter(({ allowedMs }) => allowedMs === 1000))).toBe(0);
  });

  test('loses nothing of a burst that fits, beside a client that keeps hanging up', () => {
    const late = burst(120, [cpu(5)]).map((offer) => ({ ...offer, at: 8000 }));
    const patient = [...steady(135, [cpu(5)]), ...burst(120, [cpu(5)]), ...late];
    const impatient = traffic(10, 10_000, () => ({ work: [cpu(5)], patienceMs: 20 }), { seed: 2 });
    const fates = simulate([...patient, ...impatient].map((one) => ({ ...one, allowedMs: 1000 })));
    expect(lost(fates)).toBeGreaterThan(0);
    expect(lost(fates.filter(({ patienceMs }) => !patienceMs))).toBe(0);
  });

  test('loses nothing on one route because another has stalled', () => {
    const fates = simulate(
      traffic(170, 10_000, (random) => ({ work: [random < 0.1 ? io(1000) : cpu(5)] })),
    );
    expect(lost(fates.filter(({ work }) => 'cpu' in work[0]!))).toBe(0);
  });

  test('serves a burst whole, though requests that had waited briefly hung on a dependency', () => {
    const hung = [...burst(1, [cpu(6)]), ...burst(50, [io(1000)])].map((one) => ({
      ...one,
      at: 700,
    }));
    const fates = simulate([...hung, ...burst(40, [cpu(5)])]);
    expect(lost(fates)).toBe(50);
  });

  test('serves a burst whole, after a caller who allows too little time for any answer', () => {
    const hurried = every(10, 0)
      .slice(0, 98)
      .map(({ at }) => ({ at, work: [io(20)], allowedMs: 10 }));
    const fates = simulate([...hurried, ...burst(40, [cpu(5)])], { pool: Infinity, spinMs: 1 });
    expect(lost(fates)).toBe(hurried.length);
  });

  test.each<[string, Offer[], Setting]>([
    [
      'a route that hangs',
      [
        ...traffic(200, 10_000, () => ({ work: [io(1000)] }), { seed: 3 }),
        ...steady(100, [cpu(5)]),
      ],
      {},
    ],
    [
      'a caller who allows too little time for any answer',
      steady(100, [io(20)]).map((offer) => ({ ...offer, allowedMs: 10 })),
      { spinMs: 1 },
    ],
  ])('serves burst after burst whole, all the while beside %s', (_name, doomed, setting) => {
    const bursts = every(1000, 0)
      .slice(1, 7)
      .flatMap(({ at }) => burst(40, [cpu(5)]).map((offer) => ({ ...offer, at })));
    const fates = simulate([...doomed, ...bursts], { pool: Infinity, ...setting });
    expect(lost(fates.filter(({ work }) => 'cpu' in work[0]!))).toBe(0);
  });

  test('is not paced because a few requests hang, beside a job that never lets the loop idle', () => {
    const offers = traffic(800, 10_000, (random) => ({ work: [io(random < 0.02 ? 1000 : 200)] }));
    const fates = simulate(offers, { pool: Infinity, spinMs: 2 });
    expect(lost(fates)).toBe(
      offers.filter(({ work }) => 'io' in work[0]! && work[0].io > 250).length,
    );
  });

  test('queues few of the cheap requests that keep the loop busy', () => {
    const fates = simulate(steady(2000, [cpu(0.1)]), { spinMs: 0.5 });
    const queued = fates.filter(({ seenAt, startedAt }) => startedAt! > seenAt!);
    expect(queued.length / fates.length).toBeLessThan(0.3);
  });

  test('serves a burst in order, whatever was lost long before', () => {
    const impatient = burst(20, [cpu(5)]).map((offer) => ({ ...offer, at: 0, patienceMs: 30 }));
    const second = burst(10, [cpu(5)]).map((offer) => ({ ...offer, at: 1500 }));
    const later = simulate([...impatient, ...second]).slice(20);
    const starts = later.map(({ startedAt }) => startedAt!);
    expect(starts).toEqual(starts.toSorted((a, b) => a - b));
  });

  test('is not paced for the work of starting up', () => {
    const slow = burst(20, [io(100), cpu(4)]).map((offer) => ({ ...offer, at: 5010 }));
    const after = traffic(100, 1000, () => ({ work: [io(10)] }), { from: 5100 });
    expect(lost(simulate([...slow, ...after], { blocks: [{ at: 0, ms: 5000 }] }))).toBe(0);
  });

  test('recovers from overload though its I/O is slow, and a job never lets the loop idle', () => {
    const heavy = traffic(500, 1500, () => ({ work: [io(20), cpu(5)] }), { seed: 2, from: 500 });
    const fates = simulate([...steady(300, [io(200)]), ...heavy], { pool: Infinity, spinMs: 10 });
    expect(lost(fates)).toBeGreaterThan(0);
    expect(lost(fates.filter(({ at }) => at > 4500))).toBe(0);
  });

  test.each<[string, Setting, number]>([
    ['briefly in every turn', { spinMs: 30 }, 14_000],
    ['for most of the time', { blocks: every(70, 55) }, 4500],
  ])('recovers from overload beside a job that blocks the loop %s', (_name, setting, byMs) => {
    const light = traffic(300, byMs + 2000, () => ({ work: [io(10)] }));
    const heavy = traffic(600, 500, () => ({ work: [io(10), cpu(5)] }), { seed: 2, from: 500 });
    const fates = simulate([...light, ...heavy], { pool: Infinity, ...setting });
    expect(lost(fates)).toBeGreaterThan(0);
    expect(lost(fates.filter(({ at }) => at > byMs))).toBe(0);
  });

  test('is back to normal half a second after a pause', () => {
    const fates = simulate(steady(800, [io(50)]), { blocks: [{ at: 2000, ms: 1000 }] });
    expect(lost(fates)).toBeGreaterThan(0);
    expect(lost(fates.filter(({ at }) => at > 3500))).toBe(0);
  });
});
