import fc from 'fast-check';
import { PRIORITIES, type Priority } from '../../src/support/priority';
import { Queue, type Ticket, type Waiter } from '../../src/queue/queue';

type Named = Waiter & { name: string };

/** A queue on a clock that the test moves. */
class Scene {
  time = 100_000;
  readonly queue: Queue<Named>;

  constructor(maxSize = 1000) {
    this.queue = new Queue(maxSize);
  }

  get overloaded() {
    return this.queue.isOverloaded(this.time);
  }

  add(name: string, leftMs: number, more: Partial<Waiter> = {}) {
    const deadline = ++this.time + leftMs;
    const refusable = leftMs !== Infinity;
    const waiter = { name, deadline, refusable, priority: 'normal', ...more } as const;
    return this.queue.add(waiter, this.time);
  }

  start(count = Infinity) {
    const names: string[] = [];
    for (let next; names.length < count && (next = this.queue.next(this.time));) {
      this.queue.start(next);
      names.push(next.waiter.name);
    }
    return names;
  }

  refuse() {
    const names: string[] = [];
    for (let next; (next = this.queue.takeRefused(this.time));) names.push(next.waiter.name);
    return names;
  }

  get shedding() {
    const probes = [this.add('older', 1e6), this.add('newer', 1e6)];
    const first = this.queue.next(this.time);
    for (const probe of probes) this.queue.remove(probe);
    return first === probes[1];
  }

  /** Proves that whoever is waiting is a backlog. */
  overload(priority?: Priority) {
    return this.lose(9, priority);
  }

  /** Waiters run out of time after others have been started ahead of them. */
  lose(count: number, priority: Priority = 'normal', waitMs = 0) {
    const tickets = Array.from({ length: count }, () => this.add('lost', 100, { priority }));
    this.queue.start(this.add('other', 50, { priority }));
    this.time += waitMs;
    for (const ticket of tickets) this.expire(ticket);
    return this;
  }

  expire(ticket: Ticket<Named>) {
    this.queue.remove(ticket);
    this.queue.onLost(ticket, this.time);
  }

  serve(count: number) {
    for (let i = 0; i < count; i++) this.queue.onServed('normal');
    return this;
  }
}

describe('a healthy queue', () => {
  test('starts the earliest deadline first, and work with none last', () => {
    const scene = new Scene();
    scene.add('none', Infinity);
    scene.add('batch', 30_000);
    scene.add('api', 200);
    expect(scene.start()).toEqual(['api', 'batch', 'none']);
  });

  test('orders begun requests and writes among the rest by deadline alone', () => {
    const scene = new Scene();
    const request = {};
    scene.queue.onBegun(request);
    scene.add('late', 900);
    scene.add('begun', 600, { request });
    scene.add('write', 300, { refusable: false });
    scene.add('early', 100);
    expect(scene.start()).toEqual(['early', 'write', 'begun', 'late']);
  });

  test('lets the oldest go, of whatever kind, after twice its turn and a few more', () => {
    const scene = new Scene();
    for (let i = 0; i < 3; i++) scene.add('ahead', 5000);
    scene.add('report', 8000);
    scene.add('later', Infinity);
    scene.start(3);
    const started = Array.from({ length: 20 }, () => (scene.add('api', 100), scene.start(1)[0]));
    expect(3 + started.indexOf('report')).toBe(2 * 3 + 8);
  });

  test.each([500_000, Infinity])('keeps the order of equal deadlines (%d)', (deadline) => {
    const scene = new Scene();
    for (const name of 'abcdef') scene.add(name, 500, { deadline });
    expect(scene.start().join('')).toBe('abcdef');
  });

  test.each([
    [8000, 0, 8],
    [Infinity, 0, 8],
    [8000, 40, -1],
  ])('lets %d ms go in the end, unless %d ms is too long a wait for the rest', (ms, waitMs, at) => {
    const scene = new Scene();
    scene.add('report', ms);
    const started = Array.from({ length: 20 }, () => {
      scene.add('api', 100);
      scene.time += waitMs;
      return scene.start(1)[0];
    });
    expect(started.indexOf('report')).toBe(at);
  });

  test('refuses nobody', () => {
    const scene = new Scene();
    scene.add('a', 100);
    scene.time += 99;
    expect(scene.refuse()).toEqual([]);
  });
});

describe('proof of overload', () => {
  test('is a run of losses, and never a few', () => {
    expect(new Scene().lose(8).overloaded).toBe(false);
    expect(new Scene().lose(9).overloaded).toBe(true);
  });

  test('is needed before a backlog is shed, even by its first waiter’s loss', () => {
    const scene = new Scene();
    const first = scene.add('first', 100);
    scene.add('backlog', 60_000);
    expect(scene.lose(8).shedding).toBe(false);
    scene.expire(first);
    expect(scene.shedding).toBe(true);
  });

  test('is a share: one loss in five is none, however long it goes on', () => {
    const scene = new Scene();
    for (let i = 0; i < 100; i++) expect(scene.lose(1).serve(4).overloaded).toBe(false);
  });

  test('is not given by a caller whose deadline is too short even at the front', () => {
    const scene = new Scene();
    scene.add('patient', 5000);
    for (let i = 0; i < 50; i++) {
      scene.expire(scene.add('expires waiting', 1));
      const running = scene.add('expires running', 1);
      scene.queue.start(running);
      scene.queue.onLost(running, scene.time);
    }
    expect(scene.overloaded).toBe(false);
  });

  test('is not given by one request, however much it asked for', () => {
    const scene = new Scene();
    const request = {};
    const tickets = Array.from({ length: 100 }, () => scene.add('part', 100, { request }));
    scene.start(1);
    for (const ticket of tickets) scene.expire(ticket);
    expect(scene.overloaded).toBe(false);
  });

  test('is given by requests that wait for their first step, and are lost at their fifth', () => {
    const scene = new Scene();
    for (let i = 0; i < 20; i++) {
      const request = {};
      for (let step = 1; step <= 5; step++) {
        const ticket = scene.add('step', 100, { request });
        if (step === 1) scene.queue.start(scene.add('other', 50));
        scene.queue.start(ticket);
        if (step < 5) scene.queue.onServed('normal', ticket);
        else scene.queue.onLost(ticket, scene.time);
      }
    }
    expect(scene.overloaded).toBe(true);
  });

  test('lapses when the traffic stops, and is not revived by one loss', () => {
    const scene = new Scene().lose(20);
    scene.time += 999;
    expect(scene.overloaded).toBe(true);
    scene.time += 1;
    expect(scene.overloaded).toBe(false);
    expect(scene.lose(1).overloaded).toBe(false);
  });

  test('lasts longer where losses are slow to show', () => {
    const scene = new Scene().lose(20, 'normal', 5000);
    scene.time += 9000;
    expect(scene.overloaded).toBe(true);
    scene.time += 1100;
    expect(scene.overloaded).toBe(false);
  });

  test('is not given by refusals', () => {
    const scene = new Scene(1);
    for (let i = 0; i < 50; i++) {
      for (const name of 'abc') scene.add(name, 100);
      scene.start(1);
      expect(scene.refuse()).not.toEqual([]);
    }
    expect(scene.overloaded).toBe(false);
  });

  test('may be the owner’s own, and then holds for the present backlog', () => {
    const scene = new Scene();
    scene.queue.onOverload(scene.time);
    expect([scene.overloaded, scene.shedding]).toEqual([true, false]);
    for (const name of 'ab') scene.add(name, 400);
    scene.queue.onOverload(scene.time);
    expect(scene.start()).toEqual(['b', 'a']);
    expect(scene.shedding).toBe(false);
  });
});

describe('shedding', () => {
  test('lasts for as long as the backlog, however many are served', () => {
    const scene = new Scene();
    scene.add('backlog', 60_000);
    scene.overload().serve(500).time += 5000;
    expect([scene.shedding, scene.overloaded]).toEqual([true, true]);
    scene.start();
    expect([scene.shedding, scene.overloaded]).toEqual([false, false]);
  });

  test('ends though a begun request is still waiting', () => {
    const scene = new Scene();
    const request = {};
    scene.queue.onBegun(request);
    scene.add('begun', 2e6, { request });
    scene.add('backlog', 400);
    scene.overload().time += 200;
    expect([scene.refuse(), scene.shedding]).toEqual([['backlog'], false]);
  });

  test('is not begun by the late losses of an earlier backlog', () => {
    const scene = new Scene();
    const earlier = Array.from({ length: 20 }, () => scene.add('earlier', 100));
    scene.start();
    for (const name of 'ab') scene.add(name, 400);
    for (const ticket of earlier) scene.queue.onLost(ticket, scene.time);
    expect(scene.start()).toEqual(['a', 'b']);
  });

  /** A queue that shed `agoMs` ago, and whose first waiter has now used half of its 400 ms. */
  function refusedAfterShedding(agoMs: number, ahead: number, later: number[]) {
    const scene = new Scene();
    scene.add('shed', 400);
    scene.overload().time += 200;
    expect(scene.refuse()).toEqual(['shed']);
    scene.serve(100).time += agoMs;
    for (let i = 0; i < ahead; i++) scene.add('ahead', 400);
    const { joinedAt } = scene.add('first', 400);
    scene.start(ahead);
    for (const afterMs of later) {
      scene.time = joinedAt + afterMs;
      scene.add('later', 400);
    }
    scene.time = joinedAt + 200;
    return scene.refuse();
  }

  test.each([
    ['comes back if the backlog grows steadily again', 7000, 2, [50, 150], ['first']],
    ['needs proof again after twenty limits', 8000, 2, [50, 150], []],
    ['does not come back for a burst', 100, 2, [10, 20, 90], []],
    ['does not come back for a backlog that is shrinking', 100, 3, [50, 150], []],
  ])('%s', (_, agoMs, ahead, later, refused) => {
    expect(refusedAfterShedding(agoMs, ahead, later)).toEqual(refused);
  });
});

describe('a queue that sheds', () => {
  test('starts the newest first', () => {
    const scene = new Scene();
    for (const name of 'abc') scene.add(name, 400);
    expect(scene.overload().start()).toEqual(['c', 'b', 'a']);
  });

  test('starts requests that have had a slot before the newest', () => {
    const scene = new Scene();
    const request = {};
    scene.add('first step', 400, { request });
    scene.start();
    const { at: deadline } = scene.add('new', 400);
    for (const name of 'ab') scene.add(name, 400, { request, deadline });
    scene.overload().queue.start(scene.add('patient', 9990, { request }));
    expect(scene.start(2)).toEqual(['a', 'b']);
  });

  test('gives a begun batch job only every other slot', () => {
    const scene = new Scene();
    const request = {};
    scene.queue.onBegun(request);
    for (const name of 'xyz') scene.add(name, 30_000, { request });
    for (const name of 'ab') scene.add(name, 400);
    expect(scene.overload().start().join('')).toBe('xbyaz');
  });

  test('starts what one request asked for in its order, and before later requests', () => {
    const scene = new Scene();
    const request = {};
    scene.add('old', 400);
    const deadline = scene.time + 400;
    const left = scene.add('left', 400, { request });
    for (const name of 'abc') scene.add(name, 400, { request, deadline });
    scene.queue.remove(left);
    expect(scene.overload().start(1)).toEqual(['a']);
    scene.add('new', 400);
    expect(scene.start()).toEqual(['b', 'c', 'new', 'old']);
  });

  test('refuses a waiter once it has waited for half its time', () => {
    const scene = new Scene();
    const { joinedAt } = scene.add('a', 400);
    scene.overload().time = joinedAt + 199;
    expect(scene.refuse()).toEqual([]);
    scene.time += 1;
    expect(scene.refuse()).toEqual(['a']);
    expect(scene.queue.size).toBe(0);
  });

  test("refuses a request's waiters together", () => {
    const scene = new Scene();
    const request = {};
    const { at: deadline, joinedAt } = scene.add('a', 400, { request });
    scene.add('b', 400, { request, deadline });
    scene.overload().time = joinedAt + 200;
    expect(scene.refuse()).toEqual(['a', 'b']);
  });

  test('does not refuse a request that has had a slot', () => {
    const scene = new Scene();
    const request = {};
    scene.add('part', 400, { request });
    scene.queue.onBegun(request);
    scene.add('next step', 400, { request });
    scene.add('backlog', 4000);
    scene.overload().time += 380;
    expect(scene.refuse()).toEqual([]);
  });
});

describe('work that cannot be refused', () => {
  test('is not, however late or full the queue is', () => {
    const scene = new Scene(1);
    scene.add('write', 10, { refusable: false });
    scene.add('none', Infinity);
    scene.add('read', 400);
    scene.overload().time += 500;
    expect(scene.refuse()).toEqual(['read']);
  });

  test('gets every other slot once it has waited for a second, whatever its priority', () => {
    const scene = new Scene();
    for (const name of 'xy') scene.add(name, Infinity, { priority: 'low' });
    for (const name of 'abc') scene.add(name, 5000, { priority: 'critical' });
    scene.time += 995;
    expect(scene.start(1)).toEqual(['a']);
    scene.time += 2;
    expect(scene.start().join('')).toBe('xbyc');
  });

  test('gets every other slot at once under overload, as requests may be waiting for it', () => {
    const scene = new Scene();
    const request = {};
    scene.queue.onBegun(request);
    for (const name of 'xy') scene.add(name, Infinity);
    scene.add('b', 300, { request });
    scene.add('a', 400);
    expect(scene.overload().start().join('')).toBe('xbya');
  });

  test('goes before the newest if it is a write under way', () => {
    const scene = new Scene();
    for (const name of 'xy') scene.add(name, 400, { refusable: false });
    scene.add('a', 400);
    expect(scene.overload().start().join('')).toBe('xya');
  });
});

describe('priority', () => {
  test('goes before deadlines', () => {
    const scene = new Scene();
    scene.add('low', 100, { priority: 'low' });
    scene.add('normal', 200);
    scene.add('critical', 300, { priority: 'critical' });
    expect(scene.start()).toEqual(['critical', 'normal', 'low']);
  });

  test('keeps the overload of one line from reordering or refusing another', () => {
    const scene = new Scene();
    for (const name of 'ab') scene.add(name, 400);
    scene.add('low', 400, { priority: 'low' });
    scene.overload('low').time += 380;
    expect(scene.refuse()).toEqual(['low']);
    expect(scene.start()).toEqual(['a', 'b']);
  });
});

describe('a full queue', () => {
  test('refuses by priority, and then whoever has the least time left', () => {
    const scene = new Scene(2);
    scene.add('critical', 100, { priority: 'critical' });
    expect(scene.queue.full).toBe(false);
    scene.add('old', 200);
    expect([scene.queue.full, scene.refuse()]).toEqual([true, []]);
    scene.add('new', 200);
    expect(scene.refuse()).toEqual(['old']);
  });

  test('refuses even a critical waiter if there is no other', () => {
    const scene = new Scene(1);
    for (const name of ['old', 'new']) scene.add(name, 100, { priority: 'critical' });
    expect(scene.refuse()).toEqual(['old']);
  });

  test('refuses a begun request last, and a request with no limit too', () => {
    const scene = new Scene(0);
    const request = {};
    scene.queue.onBegun(request);
    scene.add('no limit', Infinity, { refusable: true });
    scene.add('begun', 100, { request });
    scene.add('fresh', 200);
    expect(scene.refuse()).toEqual(['fresh', 'begun', 'no limit']);
  });
});

test('through any history, each waiter leaves once, and only the refusable are refused', () => {
  const step = fc.record({
    action: fc.constantFrom('add', 'add', 'add', 'start', 'expire', 'overload'),
    leftMs: fc.constantFrom(0, 30, 400, 30_000, Infinity),
    priority: fc.constantFrom(...PRIORITIES),
    refusable: fc.boolean(),
    pick: fc.nat(),
    passMs: fc.nat(200),
  });
  fc.assert(
    fc.property(fc.array(step, { size: 'medium' }), (script) => {
      const scene = new Scene(8);
      const requests = [{}, {}, {}, undefined];
      const waiting = new Map<string, Ticket<Named>>();
      const leave = (name: string) => expect(waiting.delete(name)).toBe(true);
      script.forEach(({ action, leftMs, priority, refusable, pick, passMs }, id) => {
        scene.time += passMs;
        const more = { priority, refusable, request: requests[pick % 4] };
        const picked = [...waiting.values()][pick % waiting.size];
        if (action === 'add') waiting.set(`${id}`, scene.add(`${id}`, leftMs, more));
        if (action === 'start') scene.start(1).forEach(leave);
        if (action === 'overload') scene.lose(10, priority);
        if (action === 'expire' && picked) {
          scene.expire(picked);
          leave(picked.waiter.name);
          expect(scene.queue.remove(picked)).toBe(false);
        }
        for (const name of scene.refuse()) {
          expect(waiting.get(name)?.waiter.refusable).toBe(true);
          leave(name);
        }
        expect(scene.queue.size).toBe(waiting.size);
        const refusables = [...waiting.values()].filter(({ waiter }) => waiter.refusable);
        expect(refusables.length).toBeLessThanOrEqual(8);
      });
      expect(scene.start().sort()).toEqual([...waiting.keys()].sort());
    }),
    { seed: 1 },
  );
});
