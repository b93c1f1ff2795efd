// The rules that every kind of task shares, on a clock that the test moves.

import { DeadlineExceededError } from '../../src';
import type { Scope } from '../../src/deadline/scope';
import { Task } from '../../src/deadline/task';
import { recordEvents, until } from '../support/servers';

const LIMIT = { kind: 'local', ms: 100 } as const;

let time: number;
let events: any[];
beforeEach(() => {
  time = 0;
  events = recordEvents();
  jest.spyOn(performance, 'now').mockImplementation(() => time);
});
afterEach(() => jest.restoreAllMocks());

/** A request whose deadline is at 100. */
function request({ enforce = true } = {}) {
  const served = {
    earnedGraceMs: 0,
    spent: { begin: jest.fn(), end: jest.fn() },
    unenforced: () => (enforce ? undefined : { endsAt: 100, limit: LIMIT }),
  };
  const watchers = new Set<unknown>();
  const scope = {
    request: served,
    limit: LIMIT,
    inert: false,
    watchers,
    isInert: () => scope.inert,
    stopsAt: () => (enforce ? 100 + served.earnedGraceMs : Infinity),
    get stopped() {
      return scope.stopsAt() <= time;
    },
    outOfTime: () => new DeadlineExceededError(LIMIT),
    shed: () => new DeadlineExceededError('overloaded'),
    watch: (one: unknown) => watchers.add(one),
    unwatch: (one: unknown) => watchers.delete(one),
  };
  return scope;
}

class Work extends Task {
  heard: string[] = [];
  release = jest.fn();

  constructor(scope: object, own: object = {}) {
    super(scope as Scope);
    Object.defineProperties(this, Object.getOwnPropertyDescriptors(own));
  }

  get service() {
    return 'work';
  }

  wait() {
    const enqueue = () => ({ release: this.release });
    this.waitForSlot({ take: () => undefined, enqueue });
  }

  protected onBegin() {
    this.heard.push('begun');
  }

  protected override onSlot() {
    this.heard.push('slot');
  }

  protected onGivenUp(error: Error) {
    this.heard.push(error.name);
  }
}

function begun(scope: object, own?: object) {
  const work = new Work(scope, own);
  work.begin();
  return work;
}

test('counts its time and watches its scope until it ends, which it does once', () => {
  const scope = request();
  const work = begun(scope);
  const { begin, end } = scope.request.spent;
  expect([work.held, scope.watchers.size, begin.mock.calls[0][0]]).toEqual([false, 1, 'work']);
  expect([work.end(), work.end()]).toEqual([true, false]);
  work.giveUp(scope.outOfTime());
  expect([work.heard, scope.watchers.size, events]).toEqual([['begun'], 0, []]);
  expect(end.mock.calls).toEqual([['work']]);
});

describe('at its deadline it is held for a turn, and then', () => {
  type Meanwhile = (scope: ReturnType<typeof request>, work: Work) => unknown;
  test.each<[string, Meanwhile, string[]]>([
    ['is refused', () => {}, ['DeadlineExceededError']],
    ['runs if the handler has ended', (scope) => (scope.inert = true), ['begun']],
    ['runs if a write has earned a grace', (scope) => (scope.request.earnedGraceMs = 1), ['begun']],
    ['does nothing if it has ended', (scope, work) => (work.end(), (scope.inert = true)), []],
  ])('%s', async (_, meanwhile, heard) => {
    const scope = request();
    time = 100;
    const work = begun(scope);
    expect([work.held, work.heard]).toEqual([true, []]);
    meanwhile(scope, work);
    await until(() => !work.held);
    expect(work.heard).toEqual(heard);
    expect(scope.request.spent.end).not.toHaveBeenCalled();
  });
});

test('obeys another scope, or none, until it has ended', () => {
  const [first, second] = [request(), request()];
  const work = begun(first);
  const watched = () => [first.watchers.size, second.watchers.size];
  work.obey(second as unknown as Scope);
  expect(watched()).toEqual([0, 1]);
  work.obey(undefined);
  expect(watched()).toEqual([0, 0]);
  work.end();
  work.obey(first as unknown as Scope);
  expect(watched()).toEqual([0, 0]);
});

test('gives up its place in a queue as it ends, but not a slot that it has got', () => {
  const [waiting, running] = [begun(request()), begun(request())];
  for (const work of [waiting, running]) work.wait();
  running.onTurn();
  for (const work of [waiting, running]) work.end();
  expect([waiting.release.mock.calls.length, running.release.mock.calls.length]).toEqual([1, 0]);
  expect(running.heard).toEqual(['begun', 'slot']);
});

test('is refused for the queue when it is shed', () => {
  const scope = request();
  const work = begun(scope);
  work.wait();
  work.onShed(scope as unknown as Scope);
  expect(work.heard).toEqual(['begun', 'DeadlineExceededError']);
  expect(events).toMatchObject([{ type: 'call.refused', limit: 'queue', service: 'work' }]);
});

describe('under enforce: false', () => {
  const margin = { marginMs: 20 };
  test.each<[string, number[], number, object, string[]]>([
    ['sent and ended in time', [99], 99, {}, []],
    ['ended at the deadline', [99], 100, {}, ['call.expired']],
    ['sent at the deadline', [100], 100, {}, ['call.refused']],
    ['sent again after it', [0, 150], 150, {}, ['call.expired']],
    ['never sent', [], 150, {}, []],
    ['sent within its margin', [80], 80, margin, ['call.refused']],
    ['ended in the first half of its margin', [79], 89, margin, []],
    ['ended half-way through it', [79], 90, margin, ['call.expired']],
    ['sent and ended within its grace', [120], 149, { graceMs: 50 }, []],
    ['that would be seen through', [0], 150, { cancellable: false }, []],
    ['that has no events', [150], 150, { hasEvents: false }, []],
  ])('work %s', (_, sentAt, endedAt, own, types) => {
    const work = begun(request({ enforce: false }), own);
    for (time of sentAt) work.noteSent();
    time = endedAt;
    work.end();
    expect(events).toMatchObject(types.map((type) => ({ type, enforced: false })));
  });

  test('work that a limit of its own has ended has that one event', () => {
    const work = begun(request({ enforce: false }));
    work.noteSent();
    time = 150;
    work.giveUp(new DeadlineExceededError(), { kind: 'call', ms: 150 });
    expect(events).toMatchObject([{ type: 'call.expired', limit: 'call', enforced: true }]);
  });
});
