import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { findProgram, freePort } from '../../packages/core/test/support/programs';
import { mean, type Method, ratioOf, type Sample, sample } from '../lib/cpu-meter';
import { interleaved } from '../lib/stats';
import { figuresOf, type Plan, type Row, type Suite } from '../lib/suite';
import { Worker } from '../lib/worker';
import { FRAMEWORKS, peersOn, type Service } from '../peers/inbound';
import { CALL_LIMIT_MS } from '../peers/operations/operation';
import type { Job } from '../workers/cpu';

const THREE = ['bare', 'hand-written', 'timebound'];

/** One row: what is measured, and with how many sets of processes. */
interface Cost extends Omit<Job, 'peers'>, Method {
  readonly name: string;
  readonly framework?: string;
  readonly sets: number;
  /** The first is the baseline, the second is what timebound is compared with, and it is the last. */
  readonly peers?: readonly string[];
}

async function samplesOf(plan: Plan, cost: Cost): Promise<Sample[]> {
  const { name, operation, framework, variant = framework, peers = THREE } = cost;
  const samples: Sample[] = [];
  while (samples.length < Math.max(plan.rounds(cost.sets), 2)) {
    plan.progress(`${name}: set ${samples.length + 1}`);
    samples.push(await sample({ operation, variant, peers }, cost));
  }
  return samples;
}

async function* addedCosts(plan: Plan, costs: readonly Cost[]): AsyncIterable<Row> {
  for (const cost of costs.filter((one) => plan.wants(one.name, one.framework))) {
    const { name, framework, peers: [, ...peers] = THREE } = cost;
    const samples = await samplesOf(plan, cost);
    const overBare = peers.map((peer) => samples.map((us) => (us[peer] ?? NaN) - (us.bare ?? 0)));
    const figures = {
      bare: mean(samples.map((us) => us.bare ?? NaN)),
      ...Object.fromEntries(peers.map((peer, index) => [peer, mean(overBare[index] ?? [])])),
      ...ratioOf(overBare.at(-1) ?? [], overBare[0] ?? []),
    };
    yield { name, framework, figures };
  }
}

const REQUESTS = ['Express', 'Koa', 'Fastify'].map((framework): Cost => ({
  name: 'Request',
  framework,
  operation: ['requests', 'healthy'],
  sets: 6,
}));

const WORK: readonly Cost[] = [
  { name: 'axios call', operation: ['calls', 'axiosCall'], sets: 4, settleMs: CALL_LIMIT_MS },
  {
    name: 'axios call to a stub adapter',
    operation: ['calls', 'stubbedAxiosCall'],
    sets: 2,
    settleMs: CALL_LIMIT_MS,
  },
  {
    name: 'fetch call',
    operation: ['calls', 'fetchCall'],
    sets: 3,
    rounds: 480,
    settleMs: CALL_LIMIT_MS,
  },
  { name: 'pg query', operation: ['queries', 'query'], sets: 4 },
  { name: 'withDeadline', operation: ['steps', 'step'], sets: 2 },
];

const ADDED = 'µs of CPU added to bare, and the ratio to what the hand-written version adds';

export const cpu: Suite = { unit: ADDED, run: (plan) => addedCosts(plan, REQUESTS) };

export const work: Suite = { unit: ADDED, run: (plan) => addedCosts(plan, WORK) };

const RARER: readonly Cost[] = [
  {
    name: 'Request that reads the signal',
    framework: 'Express',
    operation: ['requests', 'readingSignal'],
    sets: 2,
  },
  { name: 'A 504', framework: 'Express', operation: ['requests', 'expired'], sets: 2 },
  { name: 'withDeadline, 100,000 pending', operation: ['steps', 'stepInCrowd'], sets: 2 },
  {
    name: 'retry',
    operation: ['steps', 'retried'],
    peers: ['bare', 'cockatiel', 'timebound'],
    sets: 2,
  },
];

export const operations: Suite = {
  unit: 'µs of CPU added to bare, and the ratio to what the peer adds',
  async *run(plan: Plan): AsyncIterable<Row> {
    yield* addedCosts(plan, RARER);
    yield* watching(plan, {
      name: 'Watching sockets: a request',
      operation: ['sockets', 'request'],
      sets: 2,
    });
    const name = 'Watching sockets: an ioredis command';
    if (!plan.wants(name)) return;
    const variant = String(await freePort());
    const redis = spawn(findProgram('redis-server'), [
      '--bind',
      '127.0.0.1',
      '--port',
      variant,
      '--save',
      '',
    ]);
    try {
      await once(redis.stdout, 'data');
      yield* watching(plan, { name, operation: ['sockets', 'redisCommand'], variant, sets: 2 });
    } finally {
      redis.kill();
    }
  },
};

/** What timebound's patch of `net.Socket` adds, as a share of the whole operation. */
async function* watching(plan: Plan, cost: Cost): AsyncIterable<Row> {
  if (!plan.wants(cost.name)) return;
  const samples = await samplesOf(plan, {
    ...cost,
    peers: ['bare', 'watched'],
    together: true,
    rounds: 600,
  });
  const bare = samples.map((us) => us.bare ?? NaN);
  const watched = samples.map((us) => us.watched ?? NaN);
  const { ratio, '±': error } = ratioOf(watched, bare);
  const figures = { bare: mean(bare), watched: mean(watched) - mean(bare) };
  yield {
    name: cost.name,
    figures: { ...figures, '% added': (ratio - 1) * 100, '±': error * 100 },
  };
}

/** What each peer adds to `bare`, and timebound's share of what the hand-written version adds. */
function added({ bare = NaN, ...peers }: Row['figures']): Row['figures'] {
  const over = figuresOf(peers, (total) => total - bare);
  return { bare, ...over, ratio: (over.timebound ?? NaN) / (over['hand-written'] ?? NaN) };
}

export const heap: Suite = {
  unit: 'bytes of heap per pending request, added to bare',
  async *run(plan: Plan): AsyncIterable<Row> {
    const name = 'Pending request';
    for (const framework of FRAMEWORKS.filter((one) => plan.wants(name, one))) {
      const byPeer = await interleaved(
        plan.peers(peersOn(framework)),
        plan.rounds(1),
        async (peer) => {
          plan.progress(`${framework}: ${peer}`);
          const worker = new Worker<Service>('heap', { framework, peer, limitMs: 600_000 });
          return { bytes: await worker.ready<number>().finally(() => worker.stop()) };
        },
      );
      yield { name, framework, figures: added(figuresOf(byPeer, ({ bytes }) => bytes)) };
    }
  },
};
