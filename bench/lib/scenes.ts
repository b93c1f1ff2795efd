// Runs scenes: the same load on the same service, behind each contender in turn.

import { setTimeout as sleep } from 'node:timers/promises';
import { type Contender, CONTENDERS, guardOf, type Size } from '../peers/contenders';
import type { Dependency } from '../peers/dependencies';
import type { ServiceConfig, ServiceOrder } from '../workers/service';
import { answered } from './goodput';
import { inHeats, type Trial } from './heats';
import { closedLoop, type PickPath, play, type Result, type Traffic } from './load';
import { Servers } from './servers';
import { withService } from './service';
import { median } from './stats';
import type { Plan, Row, Suite } from './suite';

/** A kind of client. Unless it says otherwise, its pool grows and it waits for `limitMs`. */
export type Users = Pick<Traffic, 'load'> & Partial<Omit<Traffic, 'port'>>;

/** What a service is, whoever guards it. It is on Express unless it says otherwise. */
export interface Setting extends Partial<
  Pick<ServiceConfig, 'framework' | 'jobLimitMs' | 'background'>
> {
  readonly limitMs: number;
  readonly dependency?: Dependency;
}

export interface Scene {
  readonly name: string;
  readonly service: Setting;
  /** The work of which capacity is measured, if the scene needs it. */
  readonly work?: { readonly pick: PickPath; readonly body?: string | undefined };
  /** The right size for a bulkhead. */
  readonly bulkhead?: Size;
  /** @default All of them; without a `bulkhead`, only the bare service and timebound. */
  readonly contenders?: readonly Contender[];
  /** Those that may beat timebound. */
  readonly rivals?: readonly Contender[];
  /** What befalls the service, and when. */
  readonly event?: ServiceOrder & { readonly atMs: number };
  /** About how many requests it sends each second. */
  perSecond(capacity: number): number;
  users(capacity: number, seed: number): Users[];
  /** Figures by their unit, from the results of each kind of client. */
  score(results: Result[][], capacity: number): Record<string, number>;
}

/** Enough to keep a loop or a pool busy. */
const CAPACITY_USERS = 10;
const CAPACITY_FROM_MS = 500;
const CAPACITY_TO_MS = 3500;

/** A driver and its server take CPU too. */
const DEPENDENCY_WEIGHT = 1.6;

type Place = Pick<ServiceConfig, 'framework' | 'limitMs' | 'uses'>;

/** The rate of the bare service, for users on kept connections who wait for each answer. */
function capacityTrial(place: Place, { pick, body }: NonNullable<Scene['work']>): Trial<number> {
  const load = closedLoop({ users: CAPACITY_USERS, pick, toMs: CAPACITY_TO_MS });
  const run = (ready: () => Promise<void>): Promise<number> =>
    withService({ ...place, peer: 'bare' }, async ({ port }) => {
      const traffic: Traffic = { port, connections: 'kept', waitMs: 10_000, body, load };
      const [results = []] = await play([traffic], ready);
      const endsMs = results.map(({ atMs, latencyMs }) => atMs + latencyMs).sort((a, b) => a - b);
      // From one answer to another, or slow work would be counted to the nearest few.
      const fromMs = endsMs.find((ms) => ms > CAPACITY_FROM_MS) ?? 0;
      const toMs = endsMs.find((ms) => ms > CAPACITY_TO_MS) ?? 0;
      return (1000 * answered(results, fromMs, toMs).length) / (toMs - fromMs);
    });
  return { perSecond: 200, run };
}

function sceneTrial(
  scene: Scene,
  config: ServiceConfig,
  capacity: number,
  seed: number,
): Trial<Record<string, number>> {
  const { event } = scene;
  const run = (ready: () => Promise<void>): Promise<Record<string, number>> =>
    withService(config, async ({ port, order }) => {
      const usual = { port, connections: 'growing', waitMs: config.limitMs } as const;
      const traffic = scene.users(capacity, seed).map((users) => ({ ...usual, ...users }));
      const results = await play(traffic, async () => {
        await ready();
        if (event) void sleep(event.atMs).then(() => order(event));
      });
      return scene.score(results, capacity);
    });
  return { perSecond: scene.perSecond(capacity) * (config.uses ? DEPENDENCY_WEIGHT : 1), run };
}

interface Run {
  readonly contender: Contender;
  readonly seed: number;
}

/** Three rounds for timebound and its rivals, and one for the others, which are far behind. */
function runsOf(plan: Plan, { rivals = [] }: Scene, contenders: Contender[]): Run[] {
  const runs = contenders.flatMap((contender) => {
    const isClose = contender === 'timebound' || rivals.includes(contender);
    const length = plan.rounds(isClose ? 3 : 1);
    return Array.from({ length }, (_, round) => ({ contender, seed: round + 1 }));
  });
  return runs.sort((a, b) => a.seed - b.seed);
}

async function take<Item>(source: AsyncIterator<Item, void>, count: number): Promise<Item[]> {
  const items: Item[] = [];
  while (items.length < count) items.push((await source.next()).value as Item);
  return items;
}

async function* rowsOf(plan: Plan, scenes: Scene[], servers: Servers): AsyncIterable<Row> {
  const entries = [];
  for (const scene of scenes) {
    const { dependency, framework = 'Express', ...rest } = scene.service;
    const uses = dependency && { dependency, port: await servers.portFor(dependency) };
    const all = scene.contenders ?? (scene.bulkhead ? CONTENDERS : ['timebound', 'bare']);
    entries.push({ scene, place: { ...rest, framework, uses }, contenders: plan.peers(all) });
  }

  const capacities: number[] = [];
  const measured = inHeats(
    entries.flatMap(({ scene, place }) => (scene.work ? capacityTrial(place, scene.work) : [])),
  );
  for (const { work } of scenes) capacities.push(...(work ? await take(measured, 1) : [NaN]));

  const runs = entries.map(({ scene, contenders }) => runsOf(plan, scene, contenders));
  const scores = inHeats(
    entries.flatMap(({ scene, place }, i) =>
      (runs[i] as Run[]).map(({ contender, seed }) => {
        const config = { ...place, ...guardOf(contender, scene.bulkhead) };
        return sceneTrial(scene, config, capacities[i] as number, seed);
      }),
    ),
  );
  for (const [i, { scene, contenders }] of entries.entries()) {
    const { name, service } = scene;
    const own = runs[i] as Run[];
    plan.progress(name);
    const taken = await take(scores, own.length);
    for (const unit of Object.keys(taken[0] ?? {})) {
      const figures = contenders.map((contender) => {
        const rounds = taken.filter((_, run) => own[run]?.contender === contender);
        return [contender, median(rounds.map((score) => score[unit] as number))] as const;
      });
      yield { name, framework: service.framework, unit, figures: Object.fromEntries(figures) };
    }
  }
}

/** A suite with a row for each figure of each scene: the median of each contender's rounds. */
export function suiteOf(about: string, scenes: readonly Scene[]): Suite {
  return {
    unit: about,
    async *run(plan: Plan): AsyncIterable<Row> {
      const wanted = scenes.filter(({ name, service }) => plan.wants(name, service.framework));
      const servers = new Servers();
      try {
        yield* rowsOf(plan, wanted, servers);
      } finally {
        await servers.stop();
      }
    },
  };
}
